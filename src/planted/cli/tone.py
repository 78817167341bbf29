"""``planted track-tone``."""

from pathlib import Path
from typing import Any

from planted import tones
from planted.cli.batch import many_inputs
from planted.cli.shared import Output, Overwrite, keywords_of, naming, run
from planted.files.audio import read_audio


@many_inputs
@keywords_of(tones.track_tone)
def track_tone(
    file: Path,
    /,
    *,
    output: Output = None,
    overwrite: Overwrite = False,
    channel: int | None = None,
    **options: Any,
) -> None:
    """Follow a wandering tone or voice in a recording.

    Parameters
    ----------
    file
        A WAV, FLAC, OGG or MP3 file.
    channel
        The channel, from 0. By default, the mean of all.
    """

    def work() -> tones.Tone:
        with naming(file):
            return tones.track_tone(*read_audio(file, channel=channel), **options)

    run(work, output, overwrite, file)
