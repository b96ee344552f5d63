"""Non-maximum suppression with results of a fixed size, in operators that every TensorRT has.

PyTorch runs torchvision's `batched_nms`, so a gate compares the graph's loop with that.
"""

from typing import Any

import numpy as np
import onnxscript
import torch
from onnxscript import FLOAT, INT64
from torch import Tensor, nn

from enginesmith.common.base.errors import InputError
from enginesmith.common.vision.suppression import Suppression

# The boxes that one round of the loop decides on. An object has about ten, so most photos take
# two or three rounds. The result does not depend on it.
_BLOCK = 128
_LARGEST_TOP_K = 3840  # TensorRT's
op: Any = onnxscript.opset18  # In a script, a list stands for a tensor.


class Nms(nn.Module):
    """Keeps the best box of each object: at most `max_det` that score over `conf`, best first."""

    def __init__(
        self,
        conf: float = Suppression.conf,
        iou: float = Suppression.iou,
        max_det: int = Suppression.max_det,
    ) -> None:
        super().__init__()
        self.settings = Suppression(conf, iou, max_det)
        if max_det > _LARGEST_TOP_K:
            raise InputError(
                f"--max-det is {max_det}, and TensorRT sorts {_LARGEST_TOP_K} at most."
            )

    def forward(
        self, boxes: Tensor, scores: Tensor, labels: Tensor | None = None, **more: Tensor
    ) -> dict[str, Tensor]:
        """Returns `boxes`, `scores`, `labels` and `more`, with `max_det` rows. Spare rows are 0.

        Args:
            boxes: (B, N, 4): left, top, right, bottom.
            scores: (B, N) with `labels`, or else (B, N, classes), of which the best counts.
            labels: (B, N). A box suppresses only those of its own class.
            more: Tensors (B, N, ...) whose rows go with the boxes.
        """
        if boxes.shape[2:] != (4,) or scores.ndim != (3 if labels is None else 2):
            raise InputError(
                "Nms takes boxes (B, N, 4), with scores (B, N, classes) or with scores and labels "
                f"(B, N). The boxes are {tuple(boxes.shape)} and the scores {tuple(scores.shape)}."
            )
        if isinstance(boxes.shape[1], torch.SymInt):
            raise InputError("Nms takes a fixed number of boxes, so only the batch can be dynamic.")
        if labels is None:
            scores, labels = scores.max(dim=2)
        conf, iou, most = self.settings.conf, self.settings.iou, self.settings.max_det
        count = min(most, boxes.shape[1])
        survivors = _survivors(boxes, scores, labels.float(), conf, iou, count)
        best, rows = survivors.topk(count, dim=1)

        def taken(tensor: Tensor) -> Tensor:
            flat = tensor.reshape(*tensor.shape[:2], -1)
            kept = flat.gather(1, rows[..., None].expand(-1, -1, flat.shape[2]))
            kept = torch.where(best[..., None] > 0, kept, 0)
            padded = nn.functional.pad(kept, (0, 0, 0, most - count)) if count < most else kept
            return padded.reshape(-1, most, *tensor.shape[2:])

        given = {"boxes": boxes, "scores": scores, "labels": labels.int(), **more}
        return {name: taken(tensor) for name, tensor in given.items()}


@torch.library.custom_op("enginesmith::survivors", mutates_args=())
def _survivors(
    boxes: Tensor, scores: Tensor, labels: Tensor, conf: float, iou: float, count: int
) -> Tensor:
    """The scores (B, N), with 0 for a box that is suppressed. It may be so past `count` too."""
    from torchvision.ops import batched_nms

    result = torch.zeros_like(scores)
    for image, row in enumerate(scores):
        (rows,) = torch.nonzero(row > conf, as_tuple=True)
        kept = rows[batched_nms(boxes[image, rows], row[rows], labels[image, rows].long(), iou)]
        kept = kept.sort().values  # Of equal scores the first rows fit, as in ONNX's TopK.
        kept = kept[row[kept].argsort(descending=True, stable=True)[:count]]
        result[image, kept] = row[kept]
    return result


_survivors.register_fake(lambda _boxes, scores, *_: torch.empty_like(scores))


@onnxscript.script(default_opset=op)
def _rounds(table: FLOAT, undecided: FLOAT, settings: FLOAT, block: INT64, earlier: FLOAT) -> FLOAT:
    """Each round takes the best undecided boxes, and keeps those that no better one overlaps.

    It ends when `count` kept boxes beat all that are undecided, so no candidate is ever cut off,
    and no chain of overlaps is too long. `table` is (B, 6, N): edges, area and class.
    """
    iou, count, zero, tiny = op.Split(settings, [1, 1, 1, 1])
    x1, y1, x2, y2, size, label = op.Split(table, [1, 1, 1, 1, 1, 1], axis=1)
    zeros = op.Expand(zero, op.Shape(undecided))
    kept = zeros
    goes_on = op.Squeeze(op.ReduceMax(undecided) > zero)
    while goes_on:
        scores, rows = op.TopK(undecided, block, axis=1)
        columns = op.Unsqueeze(rows, [1])
        best = op.GatherElements(table, op.Expand(columns, [1, 6, 1]), axis=2)
        left, top, right, bottom, area, kind = op.Split(
            op.Transpose(best, perm=[0, 2, 1]), [1, 1, 1, 1, 1, 1], axis=2
        )
        width = op.Relu(op.Min(right, x2) - op.Max(left, x1))
        both = width * op.Relu(op.Min(bottom, y2) - op.Max(top, y1))
        is_near = both / op.Max(area + size - both, tiny) > iou
        overlaps = op.Cast(op.And(is_near, op.Equal(kind, label)), to=1)  # (B, block, N)
        among = op.GatherElements(overlaps, op.Expand(columns, op.Shape(earlier)), axis=2)
        wins = op.Where(op.ReduceMax(among * earlier, [1], keepdims=0) > zero, zero, scores)
        kept = op.Max(kept, op.ScatterElements(zeros, rows, wins, axis=1))
        lost = op.ReduceMax(overlaps * op.Unsqueeze(op.Sign(wins), [2]), [1], keepdims=0)
        undecided = op.Where(lost + kept > zero, zero, undecided)
        rival = op.ReduceMax(undecided, [1])
        sure = op.ReduceSum(op.Cast(kept > rival, to=1), [1])
        goes_on = op.Squeeze(op.ReduceMax(op.Where(sure < count, rival, zero)) > zero)
    return kept


def _in_onnx(boxes: Any, scores: Any, labels: Any, conf: float, iou: float, count: int) -> Any:
    def constant(value: object, dtype: type = np.float32) -> Any:
        return op.Constant(value=onnxscript.ir.tensor(np.asarray(value, dtype)))

    edges = op.Transpose(boxes, perm=[0, 2, 1])
    left, top, right, bottom = (op.Gather(edges, constant([i], np.int64), axis=1) for i in range(4))
    area = op.Mul(op.Sub(right, left), op.Sub(bottom, top))
    table = op.Concat(edges, area, op.Unsqueeze(labels, [1]), axis=1)
    undecided = op.Where(op.Greater(scores, constant(conf)), scores, constant(0))
    # torchvision compares a float32 overlap with a float64 threshold.
    limit = np.float32(iou)
    limit = np.nextafter(limit, -1, dtype=np.float32) if float(limit) > iou else limit
    block = min(_BLOCK, scores.shape[1])
    earlier = np.triu(np.ones((block, block)), 1)
    settings = constant([limit, count, 0, np.finfo(np.float32).tiny])
    return _rounds(table, undecided, settings, constant([block], np.int64), constant(earlier))


TRANSLATIONS = {torch.ops.enginesmith.survivors.default: _in_onnx}
