"""How a photo becomes a network's input, done on the host as the network was trained."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

from enginesmith.common.base.errors import InputError
from enginesmith.common.base.limits import MAX_PIXELS

Fit = Literal["stretch", "crop", "letterbox", "pad"]
_OPENCV = {
    Image.Resampling.NEAREST: "INTER_NEAREST",
    Image.Resampling.BILINEAR: "INTER_LINEAR",
    Image.Resampling.BICUBIC: "INTER_CUBIC",
}


@dataclass(frozen=True)
class Placement:
    """Where a resized photo lies in the input, in the input's pixels. A crop begins below 0."""

    left: int
    top: int
    columns: int
    rows: int
    photo: tuple[int, int]  # Its own height and width

    @property
    def scale(self) -> np.ndarray:
        """The photo's pixels in one of the input's, along x and y."""
        return np.array([self.photo[1] / self.columns, self.photo[0] / self.rows])

    @property
    def shift(self) -> np.ndarray:
        """Where the input's corner is in the photo."""
        return -self.scale * (self.left, self.top)

    def in_photo(self, points: np.ndarray) -> np.ndarray:
        """From the input's pixels, for any array whose last axis is pairs of x and y."""
        pairs = points.shape[-1] // 2
        return points * np.tile(self.scale, pairs) + np.tile(self.shift, pairs)


@dataclass(frozen=True)
class Preprocessing:
    """The input is (pixels / 255 - mean) / std, of the shape (1, channels, height, width).

    Attributes:
        fit: `stretch` the photo; `crop` its middle out; `letterbox` it in grey; or `pad` it at
            the right and the bottom with its edge, and shrink it only if it is too large.
        share: Of the shorter side, which `crop` keeps: 224 / 256 for ImageNet.
        resample: Pillow's number for the filter.
        antialias: True resizes as Pillow and torchvision do, and False as OpenCV does. By default
            only `letterbox` is OpenCV's, as in YOLO.
        colours: What the network reads.
        padding: The grey of `letterbox`.
    """

    fit: Fit
    height: int
    width: int
    share: float = 1.0
    resample: int = Image.Resampling.BILINEAR.value
    antialias: bool | None = None
    mean: Sequence[float] = (0.0,)
    std: Sequence[float] = (1.0,)
    colours: Literal["rgb", "bgr", "grey"] = "rgb"
    padding: int = 114

    def __post_init__(self) -> None:
        filters = list(Image.Resampling) if self.smooths else list(_OPENCV)
        needs = {
            "fit is stretch, crop, letterbox or pad": self.fit in Fit.__args__,  # type: ignore[attr-defined]
            "colours is rgb, bgr or grey": self.colours in ("rgb", "bgr", "grey"),
            "height and width are positive": 0 < self.height <= MAX_PIXELS / max(self.width, 1)
            and self.width > 0,
            "share is over 0 and at most 1": 0 < self.share <= 1,
            f"resample is one of {', '.join(f.name for f in filters)}": self.resample in filters,
            "mean and std are finite, with one number or one for each channel": all(
                np.shape(x) in ((1,), (self.channels,)) and np.isfinite(x).all()
                for x in (self.mean, self.std)
            ),
            "std is over 0": np.min(self.std) > 0,
        }
        if broken := [need for need, holds in needs.items() if not holds]:
            raise InputError(f"In a Preprocessing, {broken[0]}. This is {self}.")
        for name in ("mean", "std"):
            object.__setattr__(self, name, tuple(map(float, getattr(self, name))))

    @property
    def channels(self) -> int:
        return 1 if self.colours == "grey" else 3

    @property
    def smooths(self) -> bool:
        return self.fit != "letterbox" if self.antialias is None else self.antialias

    def placement(self, height: int, width: int) -> Placement:
        """That of a photo of this size. Sizes are rounded as torchvision and Ultralytics do."""
        left, top, columns, rows = 0, 0, self.width, self.height
        if self.fit == "crop":
            scale = max(
                _floor(self.height / self.share) / height, _floor(self.width / self.share) / width
            )
            rows, columns = _floor(height * scale), _floor(width * scale)
            left, top = -round((columns - self.width) / 2), -round((rows - self.height) / 2)
        elif self.fit != "stretch":
            scale = min(self.height / height, self.width / width)
            scale = min(scale, 1) if self.fit == "pad" else scale
            rows, columns = max(round(height * scale), 1), max(round(width * scale), 1)
            if self.fit == "letterbox":
                left, top = (self.width - columns) // 2, (self.height - rows) // 2
        return Placement(left, top, columns, rows, (height, width))

    def resized(self, pixels: np.ndarray, rows: int, columns: int) -> np.ndarray:
        """Bytes or float32, (H, W) or (H, W, C), by the library that the network is used to."""
        if not self.smooths:
            import cv2

            how = getattr(cv2, _OPENCV[Image.Resampling(self.resample)])
            result = cv2.resize(pixels, (columns, rows), interpolation=how)
            return result.reshape(rows, columns, *pixels.shape[2:])
        if pixels.ndim == 3:
            planes = np.moveaxis(pixels, 2, 0)
            return np.stack([self.resized(plane, rows, columns) for plane in planes], axis=2)
        return np.asarray(Image.fromarray(pixels).resize((columns, rows), self.resample))

    def fitted(self, pixels: np.ndarray) -> np.ndarray:
        """(H, W, C) to (height, width, C), in the same type."""
        at = self.placement(*pixels.shape[:2])
        if at.rows * at.columns > MAX_PIXELS:
            raise InputError("A photo of {1}x{0} is too narrow to crop.".format(*at.photo))
        inside = self.resized(pixels, at.rows, at.columns)[max(-at.top, 0) :, max(-at.left, 0) :]
        inside = inside[: self.height, : self.width]
        top, left = max(at.top, 0), max(at.left, 0)
        bottom, right = self.height - top - inside.shape[0], self.width - left - inside.shape[1]
        margins = (top, bottom), (left, right), (0, 0)
        if self.fit == "pad":
            return np.pad(inside, margins, "edge")
        return np.pad(inside, margins, constant_values=self.padding)

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        """RGB bytes (H, W, 3) to the network's input."""
        if self.colours == "grey":
            pixels = np.asarray(Image.fromarray(pixels).convert("L"))[:, :, None]
        fitted = self.fitted(pixels)[:, :, :: -1 if self.colours == "bgr" else 1]
        mean, std = np.array(self.mean, np.float32), np.array(self.std, np.float32)
        normalised = (fitted / np.float32(255) - mean) / std
        return np.ascontiguousarray(normalised.transpose(2, 0, 1)[None])

    def undone(self, image: np.ndarray) -> np.ndarray:
        """One image of the input as RGB bytes, to draw on."""
        pixels = (255 * (image.transpose(1, 2, 0) * self.std + self.mean)).round().clip(0, 255)
        rgb = np.broadcast_to(pixels, (*pixels.shape[:2], 3)).astype(np.uint8)
        return rgb[:, :, ::-1] if self.colours == "bgr" else rgb


def _floor(size: float) -> int:
    """224 / 0.875 is 256, whatever its last bit."""
    return math.floor(size + 1e-6)
