"""YOLOv8 and YOLO11 with their own layers, and a head that is decoded for the chip."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from enginesmith.common.base.digests import origin_of
from enginesmith.common.base.errors import InputError
from enginesmith.models.imx.card import Card
from enginesmith.models.imx.options import MAX_SIDE, Suppression
from enginesmith.models.imx.preprocessing import Preprocessing
from enginesmith.models.imx.sources.subject import Subject
from enginesmith.models.imx.sources.yolo_file import found_or_downloaded, read_yolo

_TASKS: dict[str, Any] = {
    "Classify": "classify",
    "Detect": "detect",
    "Pose": "pose",
    "Segment": "segment",
}
_CLASSIFIER_SIDE = 224
_LICENCE = (
    "Ultralytics' code and its published weights are under AGPL-3.0, or its Enterprise licence. "
    "That may bind a product which ships this network."
)


class Yolo(nn.Module):
    def __init__(self, layers: Sequence[Any], head: nn.Module) -> None:
        super().__init__()
        self.model = nn.ModuleList(layers[:-1])
        self.head = head
        self._sources = [layer.f for layer in layers]

    def forward(self, images: Tensor) -> Any:
        """Each layer reads the one before it (-1), or those that it names."""
        results = {-1: images}
        for index, (layer, source) in enumerate(
            zip([*self.model, self.head], self._sources, strict=True)
        ):
            given = results[source] if isinstance(source, int) else [results[i] for i in source]
            results[-1] = results[index] = layer(given)
        return results[-1]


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
    file = found_or_downloaded(path)
    network, training = read_yolo(file)
    try:
        module, card = _rebuilt(network, training.get("imgsz"), path, size, wanted)
    except (AttributeError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"The network in {path} is damaged: {str(error)[:300]}.") from error
    return Subject(path.stem, module, card, origin_of(file), [_LICENCE])


def _rebuilt(
    network: Any,
    trained: object,
    path: Path,
    size: tuple[int, int] | None,
    wanted: Suppression | None,
) -> tuple[Yolo, Card]:
    layers = list(network._modules["model"].float().eval())
    kind, last = type(layers[-1]).__name__, layers[-1]
    task = _TASKS.get(kind)
    if task is None or hasattr(last, "one2one_cv2") or getattr(last, "reg_max", 2) < 2:
        raise InputError(
            f"{path} ends in a {kind} head that is not YOLOv8's or YOLO11's. Their detect, pose, "
            "segment and classify models can be exported."
        )
    usual = _CLASSIFIER_SIDE if task == "classify" else MAX_SIDE
    height, width = size or (min(trained, MAX_SIDE) if type(trained) is int else usual,) * 2
    names = getattr(network, "names", {})
    labels = tuple(map(str, names.values() if isinstance(names, dict) else names))
    if task == "classify":
        head: nn.Module = ClassifierHead(last)
        card = Card(task, Preprocessing("crop", height, width), labels)
    else:
        stride = math.lcm(*map(int, last.stride))
        if height % stride or width % stride:
            raise InputError(f"--imgsz must be a multiple of {stride}, not {height}x{width}.")
        head = DetectorHead(last, task, height, width)
        point = (last.kpt_shape[0], last.kpt_shape[1]) if task == "pose" else None
        fit = Preprocessing("stretch", height, width)
        card = Card(task, fit, labels, keypoint_shape=point, suppression=wanted or Suppression())
    return Yolo(layers, head).eval(), card
