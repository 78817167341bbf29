import imageio.v3 as imageio
import numpy as np
import pytest
import tifffile
from astropy.io import fits
from astropy.wcs import WCS

from planted import PlantedError, read_image
from planted.files.image_writing import write_pair

VALUES = np.arange(30.0).reshape(5, 6)


def test_fits_keeps_its_wcs_unit_and_degenerate_axes(tmp_path):
    header = fits.Header(
        {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CDELT1": -0.01, "BUNIT": "K"}
    )
    image = fits.ImageHDU(VALUES[None].astype(np.uint16), header, name="SCI")
    errors = fits.ImageHDU(np.full((1, 5, 6), 4.0), name="VAR")
    fits.HDUList([fits.PrimaryHDU(), image, errors]).writeto(tmp_path / "in.fits")
    read = read_image(tmp_path / "in.fits")
    np.testing.assert_array_equal(read, VALUES)
    assert (read.noise == 2).all() and read.origin["unit"] == "K"
    write_pair(tmp_path, VALUES + 0.5, VALUES, read.origin)
    mean, written = fits.getdata(tmp_path / "mean.fits", header=True)
    np.testing.assert_array_equal(mean, VALUES[None] + 0.5)
    assert written["BUNIT"] == "K" and WCS(written).wcs.compare(WCS(image.header).wcs, cmp=1)


def test_blank_fits_pixels_are_gaps(tmp_path):
    fits.writeto(tmp_path / "in.fits", VALUES.astype(np.int16), fits.Header({"BLANK": 7}))
    assert np.argwhere(np.isnan(read_image(tmp_path / "in.fits"))).tolist() == [[1, 1]]


def test_tiff_keeps_its_pixel_size(tmp_path):
    volume = np.stack([VALUES] * 2).astype(">u2")
    options = {"imagej": True, "resolution": (4, 2), "metadata": {"unit": "um", "axes": "ZYX"}}
    tifffile.imwrite(tmp_path / "in.tif", volume, **options)
    read = read_image(tmp_path / "in.tif")
    write_pair(tmp_path, read.values, read.values, read.origin)
    again = read_image(tmp_path / "sd.tif")
    np.testing.assert_array_equal(again, volume)
    assert again.origin["pixel_size"] == [0.5, 0.25]


def test_transparent_pixels_are_gaps_and_a_png_is_written(tmp_path):
    imageio.imwrite(tmp_path / "in.png", np.dstack([VALUES] * 4).astype(np.uint8))
    read = read_image(tmp_path / "in.png")
    np.testing.assert_array_equal(read, np.where(VALUES > 0, VALUES, np.nan))
    write_pair(tmp_path, VALUES * 10 - 5, VALUES, read.origin)
    np.testing.assert_array_equal(
        read_image(tmp_path / "mean.png"), np.clip(VALUES * 10 - 5, 0, 255)
    )


def test_bad_files_are_named(tmp_path):
    fits.writeto(tmp_path / "whole.fits", np.zeros((100, 100)))
    content = (tmp_path / "whole.fits").read_bytes()
    (tmp_path / "short.fits").write_bytes(content[:5000])
    (tmp_path / "huge.fits").write_bytes(content.replace(b"    100", b" 900000"))
    np.save(tmp_path / "complex.npy", VALUES * 1j)
    for name in ("short.fits", "huge.fits", "complex.npy", "absent.png"):
        with pytest.raises(PlantedError, match=name):
            read_image(tmp_path / name)
