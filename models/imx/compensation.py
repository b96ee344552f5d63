"""Rounds the weights of fewer than 8 bits so that their errors cancel in the layer's output.

A layer's inputs are correlated. So when one weight is rounded, those not yet rounded can take up
most of its error, by least squares (Frantar and Alistarh's optimal brain quantisation). The grid
stays the toolkit's, and nothing is trained.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mct_quantizers import PytorchQuantizationWrapper
from torch import Tensor, nn

from enginesmith.common.base import progress
from enginesmith.models.imx.preprocessing import as_input

_MOST_ROWS = 2**14  # Of inputs, for each layer. More cost time, and change little.
_MOST_PIXELS = 10**7
_DAMPING = 0.1  # Of the mean variance; it stops the fit from trusting so few photos too far.
_BLOCK = 128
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
    """(outputs, inputs), on each output's grid. The inputs that vary most are rounded first."""
    order = covariance.diagonal().argsort(descending=True, stable=True)
    damped = covariance[order][:, order]
    damped.diagonal().add_(_DAMPING * damped.diagonal().mean() + 1e-12)
    # Row i says how the later weights best take up an error in weight i.
    spread = torch.linalg.cholesky(
        torch.cholesky_inverse(torch.linalg.cholesky(damped)), upper=True
    )
    spread /= spread.diagonal().clone()[:, None]
    units, half = (weight[:, order].T / steps).contiguous(), 2 ** (bits - 1)
    for start in range(0, len(units), _BLOCK):
        end = min(start + _BLOCK, len(units))
        errors = torch.empty_like(units[start:end])
        for index in range(start, end):
            whole = units[index].round().clamp(-half, half - 1)
            errors[index - start], units[index] = units[index] - whole, whole
            units[index + 1 : end] -= spread[index, index + 1 : end, None] * errors[index - start]
        units[end:] -= spread[start:end, end:].T @ errors
    return (units * steps).T[:, order.argsort()]
