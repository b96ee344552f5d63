"""Reads pages from pictures, multi-page TIFFs and PDFs, and makes the network's input of them."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pypdfium2

from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.images import image_files, read_frames

_PDF_SCALE = 2  # Pixels per point: 144 dpi, at which a page's shorter side is over 800.
_LONGEST_PDF_SIDE = 4000  # Pixels. A poster is drawn at fewer dpi.


@dataclass(frozen=True, eq=False)
class Page:
    file: Path
    number: int | None  # From 1, in a PDF or a TIFF of several pages
    pixels: np.ndarray  # (H, W, 3), on the 0..255 scale

    @property
    def name(self) -> str:
        return self.file.name + (f" page {self.number}" if self.number else "")


def page_files(paths: Sequence[Path]) -> list[Path]:
    return image_files(paths, [".pdf"])


def sample_pages(paths: Sequence[Path], most: int) -> list[Page]:
    every = (page for file in page_files(paths) for page in read_pages(file))
    pages = list(itertools.islice(every, most + 1))
    if len(pages) > most:
        raise InputError(f"--images holds more than {most} pages. Choose a few typical ones.")
    return pages


def read_pages(file: Path) -> Iterator[Page]:
    """One page at a time, so that a book fits in memory."""
    if file.suffix.lower() == ".pdf":
        yield from _pdf_pages(file)
        return
    for number, (pixels, count) in enumerate(read_frames(file), 1):
        yield Page(file, number if count > 1 else None, pixels)


def network_input(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """(3, height, width) in 0..1.

    As transformers' processor does it: bicubic with no smoothing, in bytes after each axis.
    """
    for size in ((width, len(pixels)), (width, height)):
        pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_CUBIC)
        pixels = np.floor(pixels + 0.5).clip(0, 255)
    return np.ascontiguousarray(pixels.transpose(2, 0, 1) / np.float32(255))


def _pdf_pages(file: Path) -> Iterator[Page]:
    try:
        with file.open("rb") as stream, contextlib.closing(pypdfium2.PdfDocument(stream)) as pdf:
            pdf.init_forms()
            for number, page in enumerate(pdf, 1):
                scale = min(_PDF_SCALE, _LONGEST_PDF_SIDE / max(page.get_size()))
                picture = page.render(scale).to_pil().convert("RGB")
                yield Page(file, number, np.asarray(picture, np.float32))
    except (OSError, pypdfium2.PdfiumError) as error:
        cause = getattr(error, "strerror", None) or str(error).rstrip(".")
        raise InputError(f"Cannot read the PDF {file}: {cause}.") from error
