"""Fits a photo to the network's input, the same way for calibration, the gate and `run`."""

from dataclasses import dataclass
from typing import Literal

import cv2
import numpy as np
from PIL import Image

_PADDING = 114  # The grey that YOLO is trained with


@dataclass(frozen=True)
class Preprocessing:
    """The input is RGB in 0..1. Any normalisation is inside the network.

    Attributes:
        fit: The camera can `stretch` its frame, or `crop` the middle out. It cannot pad, so only
            packages of an earlier release say `letterbox`.
        share: Of the shorter side, which `crop` keeps. Only those packages have less than 1.
        resample: Pillow's number for the filter of `crop` and `stretch`.
    """

    fit: Literal["letterbox", "crop", "stretch"]
    height: int
    width: int
    share: float = 1.0
    resample: int = Image.Resampling.BILINEAR.value

    def placement(self, height: int, width: int) -> tuple[int, int, int, int]:
        """The left, top, width and height of such a photo, in the input's pixels."""
        if self.fit == "stretch":
            return 0, 0, self.width, self.height
        ratios = self.height / height, self.width / width
        scale = min(ratios) if self.fit == "letterbox" else max(ratios) / self.share
        rows, columns = max(round(height * scale), 1), max(round(width * scale), 1)
        return (self.width - columns) // 2, (self.height - rows) // 2, columns, rows

    def fitted(self, pixels: np.ndarray) -> np.ndarray:
        """(H, W, 3) on the 0..255 scale to bytes (3, height, width)."""
        photo = pixels if pixels.dtype == np.uint8 else pixels.round().astype(np.uint8)
        left, top, *size = self.placement(*photo.shape[:2])
        canvas = Image.new("RGB", (self.width, self.height), (_PADDING,) * 3)
        if self.fit == "letterbox":
            canvas.paste(Image.fromarray(cv2.resize(photo, size)), (left, top))
        else:
            canvas.paste(Image.fromarray(photo).resize(size, self.resample), (left, top))
        return np.asarray(canvas).transpose(2, 0, 1)


def as_input(images: np.ndarray) -> np.ndarray:
    """Bytes become 0..1. A recipe's own samples are floats already."""
    scaled = images / np.float32(255) if images.dtype == np.uint8 else images
    return np.ascontiguousarray(scaled, np.float32)
