"""YOLOv8 and YOLO11 with their own layers, and a head that is decoded for the chip."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.yolo.checkpoint import read_yolo
from enginesmith.common.inputs.yolo.network import LICENCE, Yolo, naming_damage
from enginesmith.common.vision.suppression import Suppression
from enginesmith.models.imx.card import Card, Framing
from enginesmith.models.imx.options import MAX_SIDE, SUPPRESSION
from enginesmith.models.imx.sources.subject import Subject

_HEADS = ("Classify", "Detect", "Pose", "Segment")


class ClassifierHead(nn.Module):
    def __init__(self, head: Any) -> None:
        super().__init__()
        self.conv, self.pool, self.linear = head.conv, head.pool, head.linear

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(self.pool(self.conv(x)).flatten(1)).softmax(1)


class DetectorHead(nn.Module):
    """Returns what `Subject` describes. N counts the cells of all levels."""

    def __init__(self, head: Any, task: str, height: int, width: int) -> None:
        super().__init__()
        self._task, self._point = task, getattr(head, "kpt_shape", None)
        self.box, self.score, self.expectation = head.cv2, head.cv3, head.dfl.conv
        self.extra, self.prototypes = getattr(head, "cv4", None), getattr(head, "proto", None)
        cells, strides = [], []
        for stride in map(int, head.stride):
            rows, columns = torch.arange(height // stride), torch.arange(width // stride)
            cells.append(torch.cartesian_prod(rows, columns).flip(1))
            strides.append(torch.full((len(cells[-1]),), stride))
        # The chip holds constants in 8 bits. A cell's corner fits them, and its centre does not.
        self.corners: Tensor = nn.Buffer(torch.cat(cells).T[None].float().contiguous())
        self.strides: Tensor = nn.Buffer(torch.cat(strides)[None, None].float())

    def forward(self, levels: Sequence[Tensor]) -> tuple[Tensor, ...]:
        bins = _joined(self.box, levels)
        chances = bins.reshape(len(bins), 4, -1, bins.shape[2]).transpose(1, 2).softmax(1)
        before, after = self.expectation(chances).flatten(1, 2).split(2, dim=1)
        edges = torch.cat([self.corners - before, after + self.corners], dim=1)
        boxes = (edges + 0.5) * self.strides
        # A sigmoid right after its convolution is fused with it, so the logits are never rounded.
        scores = _joined(self.score, levels, squash=True)
        found = boxes.transpose(1, 2), scores.transpose(1, 2)
        if self.extra is None:
            return found
        extra = _joined(self.extra, levels)
        if self.prototypes is not None:
            return *found, extra.transpose(1, 2), self.prototypes(levels[0])
        return *found, self._keypoints(extra).transpose(1, 2)

    def _keypoints(self, raw: Tensor) -> Tensor:
        """(B, points * values, N), from cells to pixels."""
        points = raw.reshape(len(raw), *(self._point or ()), -1)
        places = (points[:, :, :2] * 2.0 + self.corners) * self.strides
        if points.shape[2] > 2:
            places = torch.cat([places, points[:, :, 2:].sigmoid()], dim=2)
        return places.flatten(1, 2)


def _joined(branches: nn.ModuleList, levels: Sequence[Tensor], squash: bool = False) -> Tensor:
    maps = (branch(x) for branch, x in zip(branches, levels, strict=True))
    return torch.cat([(m.sigmoid() if squash else m).flatten(2) for m in maps], dim=2)


def yolo_subject(path: Path, size: tuple[int, int] | None, wanted: Suppression | None) -> Subject:
    """With no size, the one that it was trained at."""
    found = read_yolo(path)
    kind, last, task = type(found.head).__name__, found.head, found.task
    if kind not in _HEADS or hasattr(last, "one2one_cv2") or getattr(last, "reg_max", 2) < 2:
        raise InputError(
            f"{path} ends in a {kind} head that is not YOLOv8's or YOLO11's. Their detect, pose, "
            "segment and classify models can be exported."
        )
    height, width = found.checked_size(size or (min(found.trained_side, MAX_SIDE),) * 2)
    with naming_damage(path):
        if task == "classify":
            head: nn.Module = ClassifierHead(last)
            card = Card(task, Framing("crop", height, width), found.labels)
        else:
            head, fit = DetectorHead(last, task, height, width), Framing("stretch", height, width)
            card = Card(task, fit, found.labels, False, found.keypoint_shape, wanted or SUPPRESSION)
        return Subject(path.stem, Yolo(found.layers, head).eval(), card, found.origin, [LICENCE])
