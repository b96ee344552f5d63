"""A camera's bytes to a network's input, as layers of the graph."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from enginesmith.common.vision.camera import Camera
from enginesmith.common.vision.preprocessing import Preprocessing

LUMA = (0.299, 0.587, 0.114)  # BT.601's shares of red, green and blue
_BLACK, _LUMA_LEVELS, _NO_COLOUR, _COLOUR_LEVELS = 16, 219, 128, 224  # Its limited range


class FrameInput(nn.Module):
    """Unlike the host's libraries, it does not round to whole bytes between its steps."""

    def __init__(self, camera: Camera, preprocessing: Preprocessing) -> None:
        super().__init__()
        self._camera, self._preprocessing = camera, preprocessing
        at = preprocessing.placement(camera.height, camera.width)
        self._size = at.rows, at.columns
        self._rows = slice(max(-at.top, 0), min(preprocessing.height - at.top, at.rows))
        self._columns = slice(max(-at.left, 0), min(preprocessing.width - at.left, at.columns))
        right = preprocessing.width - at.left - at.columns
        bottom = preprocessing.height - at.top - at.rows
        self._margins = [max(margin, 0) for margin in (at.left, right, at.top, bottom)]
        mean = np.broadcast_to(preprocessing.mean, preprocessing.channels)
        std = np.broadcast_to(preprocessing.std, preprocessing.channels)
        self.gain, self.bias = _by_channel(1 / (255 * std)), _by_channel(-mean / std)
        self._centres = bool(mean.any())
        red, green, blue = LUMA
        step = 2 * 255 / _COLOUR_LEVELS
        self.from_u = _by_channel(step * (1 - blue) * np.array([0, -blue / green, 1]))
        self.from_v = _by_channel(step * (1 - red) * np.array([1, -red / green, 0]))
        self.luma = _by_channel(np.array(LUMA[:: -1 if camera.pixels == "bgr" else 1]))
        self.filters = nn.Sequential()
        is_plain = not preprocessing.smooths and preprocessing.resample == Image.Resampling.BILINEAR
        if self._size != at.photo and not is_plain:
            across = _Filter(preprocessing, camera.width, at.columns, self._columns, axis=3)
            down = _Filter(preprocessing, camera.height, at.rows, self._rows, axis=2)
            orders = [nn.Sequential(across, down), nn.Sequential(down, across)]
            # The host clips after each axis, and which it takes first depends on its version.
            orders.sort(key=self._error if across.overshoots else _work)
            self.filters = orders[0]

    def _error(self, filters: nn.Sequential) -> float:
        self.filters, camera = filters, self._camera
        frame = np.random.default_rng(0).integers(0, 256, camera.shape, np.uint8)
        ours = self(torch.tensor(frame[None])).numpy()
        return float(np.square(ours - self._preprocessing(camera.decoded(frame))).mean())

    def forward(self, frames: Tensor) -> Tensor:
        """Bytes (B, *camera.shape) to float32 (B, C, height, width)."""
        wanted, given = self._preprocessing.colours, self._camera.pixels
        x = self._rgb(frames.float()) if given == "nv12" else frames.float().permute(0, 3, 1, 2)
        if wanted == "grey" and given != "grey":
            x = (x * self.luma).sum(dim=1, keepdim=True)
        if self.filters:
            x = self.filters(x)
        else:
            if self._size != tuple(x.shape[2:]):
                x = F.interpolate(x, self._size, mode="bilinear")
            x = x[:, :, self._rows, self._columns]
        if x.shape[1] == 3 and (wanted == "bgr") != (given == "bgr"):
            x = x.flip(1)
        if any(self._margins) and self._preprocessing.fit == "pad":
            x = F.pad(x, self._margins, "replicate")
        elif any(self._margins):
            x = F.pad(x, self._margins, value=self._preprocessing.padding)
        return x * self.gain + self.bias if self._centres else x * self.gain

    def _rgb(self, nv12: Tensor) -> Tensor:
        """(B, 3, H, W) in 0..255. Four pixels share each colour."""
        height, width = self._camera.height, self._camera.width
        luma = F.relu(nv12[:, None, :height] - _BLACK) * (255 / _LUMA_LEVELS)
        pairs = nv12[:, height:].reshape(-1, 1, height // 2, width // 2, 2) - _NO_COLOUR
        colour = pairs[..., 0] * self.from_u + pairs[..., 1] * self.from_v
        return (luma + F.interpolate(colour, scale_factor=2.0)).clamp(0, 255)


class _Filter(nn.Module):
    """Resizes and crops one axis by a matrix product, since TensorRT's Resize has no antialias."""

    def __init__(self, how: Preprocessing, length: int, size: int, kept: slice, axis: int) -> None:
        super().__init__()
        # What the library makes of the identity is its own weights.
        weights = how.resized(np.eye(length, dtype=np.float32), size, length)[kept]
        (read,) = np.nonzero(weights.any(axis=0))
        self._axis, self._read = axis, (int(read[0]), int(read[-1] - read[0] + 1))
        self.overshoots = bool((weights < 0).any())
        weights = weights[:, read[0] : read[-1] + 1]
        self.weights = nn.Buffer(torch.tensor(weights.T.copy() if axis == 3 else weights))

    def forward(self, x: Tensor) -> Tensor:
        x = x.narrow(self._axis, *self._read)
        x = x @ self.weights if self._axis == 3 else self.weights @ x
        return x.clamp(0, 255) if self.overshoots else x


def _work(filters: nn.Sequential) -> int:
    """The multiply-adds of one channel."""
    first, second = (each.get_buffer("weights").shape for each in filters)
    return first.numel() * max(second) + second.numel() * min(first)


def _by_channel(values: np.ndarray) -> Tensor:
    return nn.Buffer(torch.tensor(values, dtype=torch.float32).reshape(1, -1, 1, 1))
