"""Reads an Ultralytics checkpoint, and runs none of its code.

The file is a pickle of whole modules. Layers are rebuilt with the installed classes. The rest,
such as the training settings and the loss, becomes inert objects that are never used.
"""

import importlib
import math
import re
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import nn

from enginesmith.common.base.digests import origin_of
from enginesmith.common.base.errors import InputError
from enginesmith.common.base.limits import require_checkpoint_size
from enginesmith.common.inputs.hub import download
from enginesmith.common.inputs.yolo.network import Checkpoint, naming_damage
from enginesmith.common.inputs.yolo.offline import import_ultralytics

# The first releases of YOLOv8 had all their layers in one module, which still offers them.
_LAYERS = re.compile(
    r"(torch\.nn\.modules\.\w+|ultralytics\.nn\.modules(\.(block|conv|head))?)\.\w+"
)
_UNUSED = re.compile(r"(ultralytics|torchvision\.transforms|numpy|pathlib)\..+|\w+\.\w*Namespace")
_PUBLISHED = re.compile(r"yolo(v8|11|26)[nsmlx](-cls|-pose|-seg)?\.pt")
_TASKS: dict[str, Any] = {name: name.lower() for name in ("Classify", "Detect", "Pose", "Segment")}
_SIDE, _CLASSIFIER_SIDE = 640, 224  # For a checkpoint that does not say


class _Inert:
    def __init__(self, *_arguments: Any) -> None:
        pass

    def __setstate__(self, state: Any) -> None:
        self.__dict__.update(state if isinstance(state, dict) else {})


def read_yolo(path: Path) -> Checkpoint:
    """A published model's bare name is looked up on the hub, if no such file is here."""
    name = None if path.exists() else _PUBLISHED.fullmatch(str(path))
    file = download(f"Ultralytics/YOLO{name[1]}", name[0]) if name else path
    network, training = _unpickled(file)
    with naming_damage(path):
        layers = list(network._modules["model"].float().eval())
        head, names = layers[-1], getattr(network, "names", {})
        task = _TASKS.get(kind := type(head).__name__.removesuffix("26"))
        if task is None:
            raise InputError(
                f"{path} ends in a {kind} head. The detect, pose, segment and classify models of "
                "YOLOv8, YOLO11 and YOLO26 can be exported."
            )
        stride = 1 if task == "classify" else math.lcm(*map(int, head.stride))
        side = training.get("imgsz")
        side = side if type(side) is int else _CLASSIFIER_SIDE if task == "classify" else _SIDE
        labels = tuple(map(str, names.values() if isinstance(names, dict) else names))
        points = (int(head.kpt_shape[0]), int(head.kpt_shape[1])) if task == "pose" else None
        side = math.ceil(side / stride) * stride
        return Checkpoint(path, origin_of(file), layers, task, labels, side, stride, points)


def _unpickled(path: Path) -> tuple[Any, dict[str, Any]]:
    """The network, of which only the attributes are real, and its training settings."""
    require_checkpoint_size(path)
    import_ultralytics("ultralytics.nn.modules")
    try:
        if not zipfile.is_zipfile(path):
            raise ValueError("it is no whole archive of torch.save")
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
        with torch.serialization.safe_globals([(_class(name, path), name) for name in names]):
            stored = torch.load(path, map_location="cpu", weights_only=True)
        network = stored.get("ema") or stored.get("model")
        if not isinstance(network, _Inert) or "model" not in vars(network).get("_modules", ()):
            raise ValueError("it holds no whole network, and a state dict is not enough")
        training = stored.get("train_args")
        training = getattr(training, "__dict__", training)
        return network, training if isinstance(training, dict) else {}
    except InputError:
        raise
    except Exception as error:  # A malformed pickle can fail with almost any type.
        raise InputError(f"{path} is not an Ultralytics checkpoint: {str(error)[:300]}.") from error


def _class(name: str, path: Path) -> Any:
    if _LAYERS.fullmatch(name):
        module, _, attribute = name.rpartition(".")
        found = getattr(importlib.import_module(module), attribute, None)
        if isinstance(found, type) and issubclass(found, nn.Module):
            return found
    elif name == "builtins.getattr":
        return _fused_forward
    elif _UNUSED.fullmatch(name):
        return type("Inert", (_Inert,), {})
    raise InputError(
        f"{path} names {name}, which is no part of a YOLO network. Nothing in the file was run."
    )


def _fused_forward(layer: Any, name: str) -> Any:
    """A layer whose norm was folded is saved with the method that it then uses."""
    return getattr(layer, name) if isinstance(layer, nn.Module) and name == "forward_fuse" else None
