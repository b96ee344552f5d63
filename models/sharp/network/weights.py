"""Makes layers out of a state dict, so that every size comes from the checkpoint."""

from typing import TypeVar

import torch
from torch import Tensor, nn

_Layer = TypeVar("_Layer", bound=nn.Module)


class Weights:
    """The tensors under a prefix. Each is taken out of `left` once; a missing one is a KeyError."""

    def __init__(self, left: dict[str, Tensor], prefix: str = "") -> None:
        self._left = left
        self._prefix = prefix

    def __truediv__(self, name: str | int) -> "Weights":
        return Weights(self._left, f"{self._prefix}{name}.")

    def __bool__(self) -> bool:
        return any(key.startswith(self._prefix) for key in self._left)

    def take(self, name: str, rank: int) -> nn.Parameter:
        tensor = self._left.pop(self._prefix + name)
        if tensor.ndim != rank or not tensor.numel():
            raise ValueError(f"{self._prefix}{name} has the shape {tuple(tensor.shape)}")
        return nn.Parameter(tensor.float().contiguous(), requires_grad=False)

    def conv(self, bias: bool = True) -> nn.Conv2d:
        """An odd kernel keeps the size; an even one reads each patch once."""
        weight = self.take("weight", 4)
        outputs, inputs, side, _ = weight.shape
        stride, padding = (1, side // 2) if side % 2 else (side, 0)
        with torch.device("meta"):
            return self._filled(nn.Conv2d(inputs, outputs, side, stride, padding), weight, bias)

    def doubling(self, bias: bool = False) -> nn.ConvTranspose2d:
        weight = self.take("weight", 4)
        with torch.device("meta"):
            return self._filled(
                nn.ConvTranspose2d(len(weight), weight.shape[1], 2, 2), weight, bias
            )

    def linear(self) -> nn.Linear:
        weight = self.take("weight", 2)
        return self._filled(nn.Linear(weight.shape[1], len(weight), device="meta"), weight, True)

    def layer_norm(self, epsilon: float) -> nn.LayerNorm:
        weight = self.take("weight", 1)
        return self._filled(nn.LayerNorm(len(weight), epsilon, device="meta"), weight, True)

    def _filled(self, layer: _Layer, weight: nn.Parameter, bias: bool) -> _Layer:
        for name, tensor in (("weight", weight), ("bias", self.take("bias", 1) if bias else None)):
            wanted = tuple(layer.get_parameter(name).shape)
            if tensor is not None and tensor.shape != wanted:
                found = tuple(tensor.shape)
                raise ValueError(f"{self._prefix}{name} has the shape {found}, not {wanted}")
            layer.register_parameter(name, tensor)
        return layer
