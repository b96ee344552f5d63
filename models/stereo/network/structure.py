"""A network's structure as plain JSON data, and back.

A block is `{"block": NAME, ARGUMENT: VALUE, ...}`, where a value is a number, a string, a list,
null or another block. A bare weight is the block `Parameter` with its `shape`.
"""

from typing import Any

import torch
from torch import nn

# Between them, these three import every block.
from enginesmith.models.stereo.network import channel_attention, model, transformer  # noqa: F401
from enginesmith.models.stereo.network.block import Block
from enginesmith.models.stereo.network.instance_norm import InstanceNorm2d

_CONV = ("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "groups")
_NORM = ("num_features", "eps", "affine", "track_running_stats")
_POOL = ("kernel_size", "stride", "padding", "ceil_mode")

# The PyTorch layers that a network may hold, with the arguments that define each.
# SyncBatchNorm is the one batch norm that takes maps and volumes alike.
TORCH_LAYERS: dict[type[nn.Module], tuple[str, ...]] = {
    nn.Conv2d: (*_CONV, "bias", "padding_mode"),
    nn.Conv3d: (*_CONV, "bias", "padding_mode"),
    nn.ConvTranspose2d: (*_CONV, "bias", "output_padding"),
    nn.ConvTranspose3d: (*_CONV, "bias", "output_padding"),
    nn.Linear: ("in_features", "out_features", "bias"),
    nn.SyncBatchNorm: _NORM,
    InstanceNorm2d: _NORM,
    nn.InstanceNorm3d: _NORM,
    nn.GroupNorm: ("num_groups", "num_channels", "eps", "affine"),
    nn.LayerNorm: ("normalized_shape", "eps", "elementwise_affine", "bias"),
    nn.Upsample: ("size", "scale_factor", "mode", "align_corners", "recompute_scale_factor"),
    nn.AvgPool2d: (*_POOL, "count_include_pad"),
    nn.AvgPool3d: (*_POOL, "count_include_pad"),
    nn.MaxPool2d: (*_POOL, "dilation"),
    nn.MaxPool3d: (*_POOL, "dilation"),
    nn.LeakyReLU: ("negative_slope",),
    nn.GELU: ("approximate",),
    nn.ReLU: (),
    nn.ReLU6: (),
    nn.SiLU: (),
    nn.Sigmoid: (),
    nn.Tanh: (),
    nn.Identity: (),
}

_ARGUMENTS = TORCH_LAYERS | {cls: tuple(cls.__annotations__) for cls in Block.__subclasses__()}
_CLASSES = {cls.__name__: cls for cls in _ARGUMENTS}


def describe(value: Any) -> Any:
    """The description of a block, or of one of its arguments."""
    if isinstance(value, nn.Parameter):
        return {"block": "Parameter", "shape": list(value.shape)}
    if isinstance(value, nn.Sequential | nn.ModuleList):
        return {"block": type(value).__name__, "items": [describe(item) for item in value]}
    if isinstance(value, nn.Module):
        arguments = {name: getattr(value, name) for name in _ARGUMENTS[type(value)]}
        if "bias" in arguments:
            arguments["bias"] = arguments["bias"] is not None
        return {"block": type(value).__name__} | {k: describe(v) for k, v in arguments.items()}
    return list(value) if isinstance(value, tuple) else value


def build(description: Any) -> Any:
    """The block that `description` stands for, with untrained weights."""
    if isinstance(description, list):
        return tuple(build(item) for item in description)
    if not isinstance(description, dict):
        return description
    name = description["block"]
    arguments = {key: build(value) for key, value in description.items() if key != "block"}
    if name == "Parameter":
        return nn.Parameter(torch.zeros(arguments["shape"]))
    if name == "Sequential":
        return nn.Sequential(*arguments["items"])
    if name == "ModuleList":
        return nn.ModuleList(arguments["items"])
    if name not in _CLASSES:
        raise ValueError(f"unknown block {name!r}")
    if unknown := arguments.keys() - _ARGUMENTS[_CLASSES[name]]:
        raise ValueError(f"{name} has no argument {min(unknown)!r}")
    return _CLASSES[name](**arguments)
