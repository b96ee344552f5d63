"""Rebuilds pickled `torch.nn` layers."""

from typing import Any

import torch
from torch import Tensor, nn

from enginesmith.models.stereo.checkpoint.pickled import Record
from enginesmith.models.stereo.network.instance_norm import InstanceNorm2d
from enginesmith.models.stereo.network.structure import TORCH_LAYERS


def kind_of(cls: type) -> str:
    """The name under which a class is pickled."""
    return f"{cls.__module__}.{cls.__name__}"


LAYER_CLASSES: dict[str, type[nn.Module]] = {kind_of(cls): cls for cls in TORCH_LAYERS} | {
    kind_of(nn.InstanceNorm2d): InstanceNorm2d,
    kind_of(nn.BatchNorm2d): nn.SyncBatchNorm,
    kind_of(nn.BatchNorm3d): nn.SyncBatchNorm,
    "timm.layers.norm.LayerNorm": nn.LayerNorm,
}


def torch_layer(record: Record, cls: type[nn.Module]) -> nn.Module:
    """A layer of class `cls` with the record's settings and weights."""
    if record.get("_forward_pre_hooks") or record.get("_forward_hooks"):
        raise ValueError(f"a {record.kind} has hooks, whose effect is unknown")
    weights = {
        name: _in_float32(tensor)
        for name, tensor in (record["_parameters"] | record["_buffers"]).items()
        if tensor is not None
    }
    known = {name: record.get(name) for name in TORCH_LAYERS[cls] if name in record.state}
    arguments = known | _sizes(cls, weights, record.get("groups", 1))
    if "bias" in TORCH_LAYERS[cls]:
        arguments["bias"] = "bias" in weights
    with torch.device("meta"):
        layer = cls(**arguments)
    layer.load_state_dict(weights, assign=True)
    return layer


def pointwise(linear: Record) -> nn.Conv2d:
    """A Linear layer on channels-last maps, as the 1x1 convolution that needs no transposes."""
    weight, bias = _in_float32(linear["weight"]), linear.get("bias")
    conv = nn.Conv2d(weight.shape[1], weight.shape[0], 1, bias=False, device="meta")
    conv.weight = parameter(weight[:, :, None, None])
    if bias is not None:
        conv.bias = parameter(bias)
    return conv


def parameter(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(_in_float32(tensor))


def _in_float32(tensor: Tensor) -> Tensor:
    return tensor.detach().float().contiguous() if tensor.is_floating_point() else tensor


def _sizes(cls: type[nn.Module], weights: dict[str, Tensor], groups: int) -> dict[str, Any]:
    """Widths as the weights have them: pruning can leave the attributes behind."""
    shape = next(iter(weights.values())).shape if weights else None
    if shape is None:
        return {}
    if cls in (nn.Conv2d, nn.Conv3d):
        return {"out_channels": shape[0], "in_channels": shape[1] * groups}
    if cls in (nn.ConvTranspose2d, nn.ConvTranspose3d):
        return {"in_channels": shape[0], "out_channels": shape[1] * groups}
    if cls is nn.Linear:
        return {"out_features": shape[0], "in_features": shape[1]}
    if cls is nn.LayerNorm:
        return {"normalized_shape": tuple(shape)}
    return {"num_channels" if cls is nn.GroupNorm else "num_features": shape[0]}
