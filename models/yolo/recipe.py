"""A YOLO checkpoint as a recipe, with the tensors of Ultralytics' own export."""

from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from enginesmith.common.base.arrays import Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.export.recipe import BuiltIn, Recipe
from enginesmith.common.inputs.yolo.checkpoint import read_yolo
from enginesmith.common.inputs.yolo.network import LICENCE, Checkpoint, Yolo, naming_damage
from enginesmith.common.vision.camera import Camera
from enginesmith.common.vision.nms import Nms
from enginesmith.common.vision.preprocessing import Preprocessing
from enginesmith.common.vision.suppression import Suppression
from enginesmith.common.vision.tasks import Classification, Detection, Task

Ending = Literal["nms", "end2end"] | None  # With neither, the result is all the candidates.


class Deployed(Yolo):
    def __init__(self, found: Checkpoint, nms: Nms | None) -> None:
        super().__init__(found.layers, found.head)
        self.nms, self._classes = nms, len(found.labels)

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        """`output0`, as `Detection` describes it, and for masks `output1`."""
        result = super().forward(images)
        rows, *prototypes = result if isinstance(result, tuple) else [result]
        if self.nms is not None:
            rows, end = rows.transpose(1, 2), 4 + self._classes
            more = {"more": rows[..., end:]} if rows.shape[2] > end else {}
            kept = self.nms(rows[..., :4], rows[..., 4:end], **more)
            rows = torch.cat([torch.atleast_3d(part).float() for part in kept.values()], dim=2)
        return {f"output{index}": each for index, each in enumerate([rows, *prototypes])}


def yolo_recipe(
    path: Path,
    size: tuple[int, int] | None,
    batch: int,
    ending: Ending,
    suppression: Suppression,
    **fields: Any,
) -> Recipe:
    """With no size, the one that it was trained at. `fields` are more of the recipe's."""
    found = read_yolo(path)
    height, width = found.checked_size(size or (found.trained_side,) * 2)
    nms = Nms(**vars(suppression)) if ending == "nms" else None
    with naming_damage(path):
        task = _set_up_head(found, ending, suppression.max_det)
        module = Deployed(found, nms).eval()
        first = next(part for part in module.modules() if isinstance(part, nn.Conv2d))
        if first.in_channels not in (1, 3):
            raise InputError(f"{path} reads {first.in_channels} channels, and a photo has 1 or 3.")
        fit: Any = "letterbox"
        if found.task == "classify":
            fit = "crop" if height == width else "stretch"
        how = Preprocessing(fit, height, width, colours="grey" if first.in_channels == 1 else "rgb")
        with torch.no_grad():  # The head lays out its anchors on its first call.
            module(blank := torch.zeros(batch, how.channels, height, width))
    camera = fields.get("camera")
    return Recipe(
        name="yolo",
        title=path.stem,
        kind=BuiltIn("yolo"),
        module=module,
        samples=[Sample("shape", {"images": np.asarray(blank)})],  # Photos take its place.
        preprocessing=how,
        task=task,
        origin=found.origin,
        notes=[LICENCE, *(_on_padding(how, camera, found.stride) if camera else ())],
        metadata={} if camera else _metadata(found, how, batch, nms),
        **fields,
    )


def _set_up_head(found: Checkpoint, ending: Ending, most: int) -> Task:
    """As Ultralytics' exporter does, by the head's own switches."""
    head = found.head
    head.export, head.format, head.dynamic, head.shape = True, "onnx", False, None
    if found.task == "classify":
        if ending:
            raise InputError(f"--{ending} is for a detector, and {found.path} is a classifier.")
        return Classification(found.labels, logits=False)
    has_both = getattr(head, "one2one_cv2", None) is not None
    if ending == "end2end" and not has_both:
        raise InputError(f"--end2end is for YOLO26, and {found.path} has no such head. Use --nms.")
    if ending == "nms" and head.cv2 is None:
        raise InputError(f"{found.path} has only the head that needs no --nms. Use --end2end.")
    if has_both:
        head.end2end = ending == "end2end" or head.cv2 is None
    head.xyxy, head.max_det, head.agnostic_nms = ending == "nms", most, False
    if len(found.labels) != head.nc:
        raise ValueError(f"it names {len(found.labels)} classes, and has {head.nc}")
    packing: Any = "list" if ending or head.cv2 is None else "candidates"
    return Detection(found.labels, packing, found.keypoint_shape)


def _metadata(found: Checkpoint, how: Preprocessing, batch: int, nms: Nms | None) -> dict[str, str]:
    """What Ultralytics reads of a graph. It could not feed one that takes a camera's bytes."""
    arguments = {"batch": batch, "dynamic": False, "nms": nms is not None}
    facts = {
        "task": found.task,
        "head": type(found.head).__name__,
        "stride": found.stride,
        "batch": batch,
        "imgsz": [how.height, how.width],
        "channels": how.channels,
        "names": dict(enumerate(found.labels)),
        "args": arguments | (vars(nms.settings) if nms else {}),
        "end2end": bool(getattr(found.head, "end2end", False)),
    }
    facts |= {"kpt_shape": list(found.keypoint_shape)} if found.keypoint_shape else {}
    return {key: str(value) for key, value in facts.items()}


def _on_padding(how: Preprocessing, camera: Camera, stride: int) -> list[str]:
    at = how.placement(camera.height, camera.width)
    rows, columns = (-(-side // stride) * stride for side in (at.rows, at.columns))
    saved = 1 - rows * columns / (how.height * how.width)
    note = (
        f"--imgsz {rows} {columns} would see these frames as sharply, with {saved:.0%} less work."
    )
    return [note] if how.fit == "letterbox" and saved else []
