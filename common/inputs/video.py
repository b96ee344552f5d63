"""Reads and writes video, a frame at a time."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from enginesmith.common.base import ledger, progress
from enginesmith.common.base.errors import InputError, StageError

SUFFIXES = (".avi", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".ts", ".webm", ".wmv")
_USUAL_RATE = 30  # For a file that states none
_CUT_SHORT = 0.9  # Of the stated frames. Some containers only estimate them.


def is_video(source: object) -> bool:
    return isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in SUFFIXES


class Video:
    """Iterating gives each frame, upright, as RGB bytes (H, W, 3), with a progress bar."""

    def __init__(self, path: Path) -> None:
        ledger.enter_inputs(path)
        if not path.is_file():
            raise InputError(f"Cannot read the video {path}: there is no such file.")
        self._path, cv2 = path, _opencv()
        # A whole path is never taken for one of FFmpeg's protocols.
        self._capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
        self.rate = self._capture.get(cv2.CAP_PROP_FPS)
        self._stated = max(int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)

    def __iter__(self) -> Iterator[np.ndarray]:
        count = 0
        with progress.task(f"Reading {self._path.name}", self._stated or None) as advance:
            while (frame := self._capture.read()[1]) is not None:
                yield np.ascontiguousarray(frame[:, :, ::-1])
                count += 1
                advance()
        self._capture.release()
        if not count:
            raise InputError(f"Cannot read the video {self._path}: no frame of it can be decoded.")
        if count < _CUT_SHORT * self._stated:
            progress.note(f"{self._path} states {self._stated} frames, and ends after {count}.")


@contextlib.contextmanager
def writing(path: Path, rate: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields what takes each frame of an MP4 file, as RGB bytes."""
    cv2, writer = _opencv(), _opencv().VideoWriter()

    def write(frame: np.ndarray) -> None:
        how = cv2.CAP_FFMPEG, cv2.VideoWriter.fourcc(*"mp4v"), rate if rate > 0 else _USUAL_RATE
        size = frame.shape[1::-1]
        if not writer.isOpened() and not writer.open(str(path.absolute()), *how, size):
            raise StageError(f"Cannot write the video {path.name}.")
        writer.write(np.ascontiguousarray(frame[:, :, ::-1]))

    try:
        yield write
    finally:
        writer.release()


def _opencv() -> Any:
    """It and FFmpeg would print their own complaints."""
    os.environ.setdefault("OPENCV_FFMPEG_LOGLEVEL", "-8")
    import cv2

    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    return cv2
