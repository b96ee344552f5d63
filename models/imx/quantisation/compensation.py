"""Rounds the weights of fewer than 8 bits so that their errors cancel in the layer's output.

The grid stays the toolkit's, and nothing is trained.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mct_quantizers import PytorchQuantizationWrapper
from torch import Tensor, nn

from enginesmith.common.base import progress
from enginesmith.common.quantisation.rounding import compensated
from enginesmith.models.imx.card import as_input

_MOST_ROWS = 2**14  # Of inputs, for each layer. More cost time, and change little.
_MOST_PIXELS = 10**7
_DAMPING = 0.1  # Of the mean variance; it stops the fit from trusting so few photos too far.
_BATCH = 8


class _Moments:
    """The mean and the covariance of the patches that a layer reads."""

    def __init__(self, layer: nn.Conv2d | nn.Linear, rows_per_batch: int) -> None:
        self._layer, self._most = layer, rows_per_batch
        width = layer.weight[0].numel()
        self.count, self.total, self.products = 0, torch.zeros(width), torch.zeros(width, width)

    def add(self, _wrapper: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        x, layer = inputs[0], self._layer
        if isinstance(layer, nn.Conv2d):
            x = F.unfold(x, layer.kernel_size, layer.dilation, layer.padding, layer.stride).mT  # type: ignore[arg-type]
        rows = x.flatten(0, -2)
        order = torch.randperm(len(rows), generator=torch.Generator().manual_seed(self.count))
        rows = rows[order[: self._most]]
        self.count += len(rows)
        self.total += rows.sum(0)
        self.products.addmm_(rows.T, rows)


@torch.no_grad()
def compensate(quantised: nn.Module, images: np.ndarray) -> None:
    narrow: list[Any] = [part for part in quantised.modules() if _is_narrow(part)]
    if not narrow:
        return
    images = images[:: -(-images[:, 0].size // _MOST_PIXELS)]
    batches = np.array_split(images, -(-len(images) // _BATCH))
    moments = [_Moments(wrapper.layer, _MOST_ROWS // len(batches)) for wrapper in narrow]
    hooks = [w.register_forward_pre_hook(m.add) for w, m in zip(narrow, moments, strict=True)]
    for batch in progress.track(batches, "Measuring the narrow layers' inputs"):
        quantised(torch.from_numpy(as_input(batch)))
    for hook in hooks:
        hook.remove()
    for wrapper, seen in progress.track(list(zip(narrow, moments, strict=True)), "Rounding them"):
        quantiser, mean = wrapper.weights_quantizers["weight"], seen.total / seen.count
        covariance = seen.products / seen.count - mean.outer(mean)
        nearest = quantiser(wrapper.weight).flatten(1)
        better = _rounded(
            wrapper.weight.flatten(1), covariance, quantiser.scales, quantiser.num_bits
        )
        # The toolkit has corrected the bias for its own rounding.
        wrapper.layer.bias += (nearest - better) @ mean
        wrapper.weight.copy_(better.reshape_as(wrapper.weight))


def _is_narrow(part: nn.Module) -> bool:
    if not isinstance(part, PytorchQuantizationWrapper) or "weight" not in part.weights_quantizers:
        return False
    layer = part.layer
    dense = isinstance(layer, nn.Linear) or (
        isinstance(layer, nn.Conv2d) and layer.groups == 1 and not isinstance(layer.padding, str)
    )
    return dense and layer.bias is not None and part.weights_quantizers["weight"].num_bits < 8


def _rounded(weight: Tensor, covariance: Tensor, steps: Tensor, bits: int) -> Tensor:
    """(outputs, inputs), on each output's grid."""
    half, grid = 2 ** (bits - 1), steps.reshape(-1, 1)

    def nearest(units: np.ndarray) -> np.ndarray:
        return units.round().clip(-half, half - 1)

    whole = compensated((weight / grid).numpy(), covariance.numpy(), nearest, _DAMPING)
    return torch.from_numpy(whole) * grid
