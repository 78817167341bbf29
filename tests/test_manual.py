"""The manual's examples run, and a report works in a real browser."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import planted

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", re.M | re.S)
PAGES = {
    page.stem: examples
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if (examples := EXAMPLE.findall(page.read_text(encoding="utf-8")))
}
BROWSER = next(filter(None, map(shutil.which, ["chromium", "google-chrome"])), None)
DRAG_THE_SLIDER = """<script>
addEventListener("load", () => {
  const slider = document.querySelector("input"), canvas = document.querySelector("canvas");
  const before = canvas.toDataURL();
  slider.value = 7;
  slider.dispatchEvent(new Event("input"));
  const broken = [...document.images].filter(image => !image.naturalWidth).length;
  const label = document.querySelector("output").value;
  document.body.textContent = `${label}; redrawn ${before != canvas.toDataURL()}; broken ${broken}`;
});
</script>"""


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"__name__": "__main__"}
    for example in PAGES[page]:
        exec(compile(example, page, "exec"), names)
    plt.close("all")
    assert len(names) > 2


@pytest.mark.skipif(not (BROWSER or os.environ.get("CI")), reason="needs Chromium or Chrome")
def test_the_player_shows_the_frame_that_the_slider_asks_for(tmp_path):
    scene = planted.tracking.simulate(snr=5, particles=4, size=64, length=20, transient=0, rng=0)
    page = planted.track(scene.frames).save(tmp_path / "out") / "report.html"
    page.write_text(page.read_text(encoding="utf-8") + DRAG_THE_SLIDER, encoding="utf-8")
    quiet = ["gpu", "quic", "background-networking", "component-update", "sync"]
    flags = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet)]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    line = [BROWSER, *flags, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", page.as_uri()]
    shown = subprocess.run(line, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "Frame 7: 4 visible; redrawn true; broken 0" in shown
