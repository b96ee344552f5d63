"""What a detector finds in one image."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image
from scipy.special import expit

from enginesmith.common.vision.preprocessing import Placement
from enginesmith.common.vision.suppression import Suppression

SAME_REGION = 0.5  # Intersection over union


@dataclass(frozen=True, eq=False)
class Objects:
    """All places are in one system of pixels."""

    boxes: np.ndarray  # (N, 4): left, top, right, bottom
    scores: np.ndarray
    labels: np.ndarray
    chances: Any = None  # (N, classes), if the rows are candidates and no list of results
    keypoints: np.ndarray | None = None  # (N, points, 2 or 3): x, y and visibility
    coefficients: np.ndarray | None = None  # (N, M). A mask's logits are their sum of prototypes.
    prototypes: np.ndarray | None = None  # (M, h, w)
    extent: np.ndarray | None = None  # The box that the prototypes cover

    @classmethod
    def candidates(cls, chances: np.ndarray, boxes: np.ndarray, **more: Any) -> "Objects":
        """Each has its best class."""
        return cls(boxes, chances.max(axis=1), chances.argmax(axis=1), chances, **more)

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: np.ndarray | slice) -> "Objects":
        names = "boxes", "scores", "labels", "chances", "keypoints", "coefficients"
        parts = {name: getattr(self, name) for name in names}
        return replace(self, **{n: part[rows] for n, part in parts.items() if part is not None})

    def scoring(self, least: float) -> "Objects":
        """Those that score so much, best first. A list's spare rows score 0, and never count."""
        order = np.argsort(-self.scores, kind="stable")
        return self[order[(self.scores[order] >= least) & (self.scores[order] > 0)]]

    def for_each_class(self, least: float) -> "Objects":
        """A candidate once for every class whose chance is over `least`, as mAP counts them."""
        rows, labels = np.nonzero(self.chances > least)
        repeated = replace(self, chances=None)[rows]
        return replace(repeated, scores=self.chances[rows, labels], labels=labels)

    def in_photo(self, at: Placement) -> "Objects":
        points = self.keypoints
        if points is not None:
            points = np.concatenate([at.in_photo(points[..., :2]), points[..., 2:]], axis=2)
        return replace(
            self,
            boxes=at.in_photo(self.boxes),
            keypoints=points,
            extent=None if self.extent is None else at.in_photo(self.extent),
        )

    def clipped(self, height: int, width: int) -> "Objects":
        return replace(self, boxes=self.boxes.clip(0, (width, height) * 2))

    def coarse_masks(self, boxes: np.ndarray) -> np.ndarray:
        """Chances (N, h, w) at the prototypes' size, and 0 outside `boxes`."""
        assert self.prototypes is not None and self.extent is not None
        height, width = self.prototypes.shape[1:]
        x = np.linspace(self.extent[0], self.extent[2], 2 * width + 1)[1::2]
        y = np.linspace(self.extent[1], self.extent[3], 2 * height + 1)[1::2, None]
        left, top, right, bottom = boxes.T[:, :, None, None]
        inside = (left <= x) & (x < right) & (top <= y) & (y < bottom)
        return expit(self._logits(slice(None))) * inside

    def mask(self, row: int, height: int, width: int) -> np.ndarray:
        """Booleans (height, width), inside the object's box."""
        assert self.extent is not None
        left, top, right, bottom = self.boxes[row].round().astype(int).clip(0, (width, height) * 2)
        mask = np.zeros((height, width), bool, order="F")  # As COCO's run lengths go
        if left < right and top < bottom:
            window = left, top, right, bottom
            mask[top:bottom, left:right] = stretched(self._logits(row), self.extent, window) > 0
        return mask

    def masks(self, height: int, width: int) -> np.ndarray:
        """All of them, (N, height, width)."""
        each = [self.mask(row, height, width) for row in range(len(self))]
        return np.array(each, bool).reshape(-1, height, width)

    def _logits(self, rows: int | slice) -> np.ndarray:
        assert self.coefficients is not None and self.prototypes is not None
        return np.tensordot(self.coefficients[rows], self.prototypes, 1)


def overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union of boxes (..., 4), broadcast against each other."""

    def area(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return (high - low).clip(0).prod(axis=-1)

    low = np.maximum(first[..., :2], second[..., :2])
    both = area(low, np.minimum(first[..., 2:], second[..., 2:]))
    either = area(first[..., :2], first[..., 2:]) + area(second[..., :2], second[..., 2:]) - both
    return both / np.maximum(either, 1e-12)


def mask_overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union (N, M) of N and M boolean masks; 1 for two that are empty."""
    a, b = _as_bits(first), _as_bits(second)
    both = np.array([np.bitwise_count(row & b).sum(axis=1) for row in a], float)
    either = np.add.outer(*(np.bitwise_count(bits).sum(axis=1) for bits in (a, b))) - both
    return np.divide(both, either, out=np.ones_like(both), where=either > 0)


def _as_bits(masks: np.ndarray) -> np.ndarray:
    """Each is a row, with 64 pixels to a number."""
    packed = np.packbits(masks.reshape(len(masks), -1), axis=1)
    return np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8))).view(np.uint64)


def surviving(found: Objects, how: Suppression) -> np.ndarray:
    """Non-maximum suppression on the host: the rows that stay, best first."""
    boxes, labels, kept = found.boxes, found.labels, list[int]()
    rows = np.argsort(-found.scores, kind="stable")
    rows = rows[found.scores[rows] > how.conf]
    while len(rows) and len(kept) < how.max_det:
        best, rows = rows[0], rows[1:]
        kept.append(best)
        (rivals,) = np.nonzero(labels[rows] == labels[best])
        rows = np.delete(rows, rivals[overlap(boxes[best], boxes[rows[rivals]]) > how.iou])
    return np.array(kept, int)


def stretched(plane: np.ndarray, extent: np.ndarray, window: Sequence[int]) -> np.ndarray:
    """The pixels of the box `window`, from a map (h, w) that covers `extent`; NaN outside that."""
    cells = np.tile(plane.shape[::-1] / (extent[2:] - extent[:2]), 2)
    source = (np.array(window) - np.tile(extent[:2], 2)) * cells
    size = int(window[2] - window[0]), int(window[3] - window[1])
    picture = Image.fromarray(plane.astype(np.float32))
    how = Image.Transform.EXTENT, source.tolist(), Image.Resampling.BILINEAR
    return np.asarray(picture.transform(size, *how, fillcolor=np.nan))
