"""A camera's frames: their size and the layout of their bytes."""

import re
from dataclasses import dataclass
from typing import Literal

import numpy as np
from PIL import Image

from enginesmith.common.base.errors import InputError
from enginesmith.common.graph.contract import Contract
from enginesmith.common.inputs.images import Photo, as_rgb, whole_bytes
from enginesmith.common.vision.preprocessing import Fit, Placement, Preprocessing

PIXELS = ("rgb", "bgr", "grey", "nv12")
_LONGEST_SIDE = 8192  # 8K. An antialiased resize holds a matrix of this many columns.


@dataclass(frozen=True)
class Camera:
    """A frame is bytes: (height, width, 3), (height, width, 1), or for NV12 (1.5 height, width).

    NV12 is a plane of luma, and then pairs of U and V at half the size, in BT.601's limited range.
    """

    width: int
    height: int
    pixels: Literal["rgb", "bgr", "grey", "nv12"] = "rgb"

    def __post_init__(self) -> None:
        if self.pixels not in PIXELS:
            raise InputError(f"--pixels is one of {', '.join(PIXELS)}, not {self.pixels!r}.")
        sides = self.width, self.height
        if not all(isinstance(side, int) and 0 < side <= _LONGEST_SIDE for side in sides):
            raise InputError(f"--camera is {self}, and a side has 1 to {_LONGEST_SIDE} pixels.")
        if self.pixels == "nv12" and any(side % 2 for side in sides):
            raise InputError(
                f"--camera is {self}, with an odd side. NV12 has one colour for each 2x2 pixels, "
                "so its width and height are even."
            )

    @classmethod
    def parsed(cls, size: str | None, pixels: str | None) -> "Camera | None":
        """From the flags `--camera` and `--pixels`."""
        if size is None and pixels is None:
            return None
        if not (found := re.fullmatch(r"\s*(\d{1,9})[xX](\d{1,9})\s*", size or "")):
            given = f"not {size!r}" if size else "and --pixels needs it"
            raise InputError(f"--camera is WIDTHxHEIGHT, such as 1280x720, {given}.")
        return cls(int(found[1]), int(found[2]), pixels or "rgb")  # type: ignore[arg-type]

    @classmethod
    def of(cls, contract: Contract) -> "Camera | None":
        """The one whose frames a graph takes, if any."""
        for name, pixels in contract.pixels.items():
            _, rows, width, *_ = contract.inputs[name].shape or ()
            return cls(width, rows * 2 // 3 if pixels == "nv12" else rows, pixels)  # type: ignore[arg-type,operator]
        return None

    def __str__(self) -> str:
        return f"{self.width}x{self.height} {self.pixels}"

    @property
    def shape(self) -> tuple[int, ...]:
        if self.pixels == "nv12":
            return self.height * 3 // 2, self.width
        return self.height, self.width, 1 if self.pixels == "grey" else 3

    def checked(self, frame: np.ndarray) -> np.ndarray:
        """One frame. A grey one may lack its last axis."""
        if frame.shape == self.shape[:2] and self.pixels == "grey":
            frame = frame[:, :, None]
        if frame.shape != self.shape or frame.dtype != np.uint8:
            raise InputError(
                f"A frame of the camera, {self}, is uint8 {self.shape}. This array is "
                f"{frame.dtype} {frame.shape}. Give any other photo as a path or a Pillow image."
            )
        return frame

    def fed(self, photo: Photo, fit: Fit) -> tuple[np.ndarray, Placement]:
        """A frame, and the photo's place in it. An array has to be a frame already."""
        if isinstance(photo, np.ndarray):
            whole = Placement(0, 0, self.width, self.height, (self.height, self.width))
            return self.checked(photo), whole
        return self.framed(whole_bytes(as_rgb(photo)), fit)

    def framed(self, rgb: np.ndarray, fit: Fit) -> tuple[np.ndarray, Placement]:
        """The same for RGB bytes of any size."""
        how = Preprocessing(fit, self.height, self.width)
        return self.encoded(how.fitted(rgb)), how.placement(*rgb.shape[:2])

    def encoded(self, rgb: np.ndarray) -> np.ndarray:
        """The frame that shows RGB bytes of the camera's size."""
        if self.pixels == "nv12":
            import cv2

            luma, chroma = np.split(cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420), [self.height])
            return np.vstack([luma, chroma.reshape(2, -1).T.reshape(-1, self.width)])
        if self.pixels == "grey":
            return np.asarray(Image.fromarray(rgb).convert("L"))[:, :, None]
        return np.ascontiguousarray(rgb[:, :, :: -1 if self.pixels == "bgr" else 1])

    def decoded(self, frame: np.ndarray) -> np.ndarray:
        """RGB bytes (H, W, 3), as an application would get them on the host."""
        if self.pixels == "nv12":
            import cv2

            return cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_NV12)
        return frame.repeat(3, axis=2) if self.pixels == "grey" else self.encoded(frame)
