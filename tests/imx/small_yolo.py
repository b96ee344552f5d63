"""Trains Ultralytics' own networks briefly on shapes, in place of the published weights."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from enginesmith.common.inputs.yolo.offline import import_ultralytics
from enginesmith.tests.imx import shapes

SIDE = 96
_BATCH = 16
_TASKS = {
    "detect": ("DetectionModel", ""),
    "pose": ("PoseModel", "-pose"),
    "segment": ("SegmentationModel", "-seg"),
    "classify": ("ClassificationModel", "-cls"),
}
# YOLOv8 with one block of each kind, and no head yet. It learns the shapes in seconds.
_SHALLOW = [
    [-1, 1, "Conv", [8, 3, 2]],
    [-1, 1, "Conv", [16, 3, 2]],
    [-1, 1, "Conv", [24, 3, 2]],
    [-1, 1, "Conv", [32, 3, 2]],
    [-1, 1, "C2f", [32, True]],
    [-1, 1, "SPPF", [32, 5]],
    [-1, 1, "nn.Upsample", [None, 2, "nearest"]],
    [[-1, 2], 1, "Concat", [1]],
    [-1, 1, "Conv", [32, 1]],
    [5, 1, "Conv", [32, 3, 2]],
]


def write_trained(
    path: Path, family: str, task: str, steps: int = 200, width: float = 0.25, classes: int = 3
) -> Path:
    """`family` is `yolov8`, `yolo11` or `yolo26`, and a width of 0.25 is their size n.

    `shallow yolov8` has that family's head after a few layers.
    Classes past the three shapes never occur.
    """
    torch.manual_seed(0)
    tasks, (kind, ending) = import_ultralytics("ultralytics.nn.tasks"), _TASKS[task]
    layout = tasks.yaml_model_load(f"{family.removeprefix('shallow ')}n{ending}.yaml")
    layout["scales"]["n"][1] = width
    if family.startswith("shallow "):
        layout |= {
            "backbone": _SHALLOW,
            "head": [[[8, 5, 9], *layout["head"][-1][1:]]],
            "scales": None,
        }
    extra = {"data_kpt_shape": (3, 3)} if task == "pose" else {}
    model = getattr(tasks, kind)(layout, nc=classes, verbose=False, **extra)
    model.names = {i: f"unused {i}" for i in range(classes)} | dict(enumerate(shapes.NAMES))
    model.task = task
    model.args = import_ultralytics("ultralytics.cfg").get_cfg()
    optimiser = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad])
    rates = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, steps + 1, pct_start=0.15)
    for step in range(steps):
        optimiser.zero_grad()
        model.train().loss(_batch(step, task))[0].sum().backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 10)
        optimiser.step()
        rates.step()
    model.criterion = None
    torch.save({"model": model.half(), "train_args": {"task": task, "imgsz": SIDE}}, path)
    return path


def _batch(step: int, task: str) -> dict[str, Any]:
    most = 1 if task == "classify" else 3
    scenes = [shapes.scene(step * _BATCH + i, SIDE, most) for i in range(_BATCH)]
    boxes = np.concatenate([s.boxes for s in scenes]) / SIDE
    classes = torch.tensor(np.concatenate([s.classes for s in scenes]))
    arrays = {
        "img": np.stack([np.asarray(s.picture).transpose(2, 0, 1) for s in scenes]) / 255,
        "batch_idx": np.repeat(np.arange(_BATCH), [len(s.boxes) for s in scenes]),
        "bboxes": np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]),
        "keypoints": np.pad(shapes.keypoints(boxes), ((0, 0), (0, 0), (0, 1)), constant_values=2),
        "masks": np.stack([s.owners[2::4, 2::4] for s in scenes]),
    }
    arrays["sem_masks"] = np.stack([np.r_[0, s.classes][s.owners[2::4, 2::4]] for s in scenes])
    batch = {name: torch.tensor(array, dtype=torch.float32) for name, array in arrays.items()}
    return batch | {"cls": classes if task == "classify" else classes[:, None].float()}
