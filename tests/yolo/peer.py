"""Ultralytics' own results, to compare with."""

import shutil
from pathlib import Path
from typing import Any

from enginesmith.common.inputs.yolo.offline import import_ultralytics


def model(path: Path | str) -> Any:
    return import_ultralytics("ultralytics").YOLO(path)


def exported(checkpoint: Path, folder: Path, **settings: object) -> str:
    """The path of its ONNX file."""
    folder.mkdir(exist_ok=True)
    copy = shutil.copy(checkpoint, folder)
    return model(copy).export(format="onnx", device="cpu", **{"simplify": False} | settings)


def validated(checkpoint: Path, data: Path, folder: Path, rect: bool = False) -> dict[str, float]:
    """By our names. With `rect`, which is its default, it pads each batch to a shape of its own."""
    # It would download a font for its plots.
    vars(import_ultralytics("ultralytics.data.utils"))["check_font"] = lambda *_, **__: None
    how = {"rect": rect, "plots": False, "workers": 0, "device": "cpu", "project": folder}
    found = model(checkpoint).val(data=data, **how)
    others = {"mask_map": "seg", "keypoint_map": "pose"}
    more = {
        ours: getattr(found, theirs).map
        for ours, theirs in others.items()
        if hasattr(found, theirs)
    }
    return {"map": found.box.map, "map50": found.box.map50} | more
