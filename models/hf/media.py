"""Text, photos and speech to make samples from: the user's, or the bundled ones."""

import math
import re
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.images import image_files, read_rgb
from enginesmith.common.inputs.text_file import read_lines

PAIR_MARK = "|||"  # Between a question and its passage, or any two texts of a pair
_BUNDLED = Path(__file__).with_name("bundled")
_PHOTOS = ("chelsea", "astronaut", "coffee", "rocket")


def texts(given: Sequence[str], pairs: bool = False) -> list[str]:
    """Each argument is a text, or a `.txt` file with one text to a line."""
    found = []
    for text in given or [str(_BUNDLED / ("questions.txt" if pairs else "texts.txt"))]:
        is_file = text.lower().endswith(".txt") and (" " not in text or Path(text[:255]).is_file())
        found += read_lines(Path(text)) if is_file else [text]
    if not (found := [text.strip() for text in found if text.strip()]):
        raise InputError("The text given is empty.")
    return list(map(well_formed, found))


def well_formed(text: str) -> str:
    """A tokenizer takes only what UTF-8 can hold."""
    if lone := re.search("[\ud800-\udfff]", text):
        raise InputError(
            f"The text has {lone[0]!a} at place {lone.start()}, a lone surrogate. It was cut "
            "within a character, or is not UTF-8."
        )
    return text


def photos(given: Sequence[Path]) -> Iterator[tuple[str, np.ndarray]]:
    """Names and (H, W, 3) arrays on the 0..255 scale, one at a time."""
    if given:
        return ((path.name, read_rgb(path)) for path in image_files(given))
    from skimage import data

    return ((name, getattr(data, name)().astype(np.float32)) for name in _PHOTOS)


def sounds(given: Sequence[Path], rate: int) -> list[tuple[str, np.ndarray]]:
    """Names and mono waves in -1..1, at `rate` samples a second."""
    return [(path.name, wave(path, rate)) for path in sound_files(given or [_BUNDLED])]


def sound_files(given: Sequence[Path]) -> list[Path]:
    files = []
    for path in given:
        inside = sorted(p for p in path.glob("[!.]*") if p.suffix.lower() == ".wav")
        if path.is_dir() and not inside:
            raise InputError(f"The folder {path} holds no .wav files.")
        files += inside or [path]
    return files


def wave(path: Path, rate: int) -> np.ndarray:
    from scipy import signal
    from scipy.io import wavfile

    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            own_rate, samples = wavfile.read(path)
        if not len(samples):
            raise ValueError("it is empty")
    except Exception as error:  # A damaged header fails in struct, NumPy or SciPy alike.
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path} as a WAV file: {cause}.") from error
    sound = samples.astype(np.float32)
    if samples.dtype.kind != "f":
        span = np.iinfo(samples.dtype)
        sound = (sound - (span.max + span.min + 1) / 2) / ((span.max - span.min + 1) / 2)
    mono, common = sound.reshape(len(sound), -1).mean(axis=1), math.gcd(rate, own_rate)
    return signal.resample_poly(mono, rate // common, own_rate // common).astype(np.float32)
