"""Chooses which layers get fewer than 8 bits, for a model whose weights do not fit."""

import numpy as np
import torch
from scipy.optimize import Bounds, LinearConstraint, milp
from torch import Tensor, fx, nn

from enginesmith.common.base import progress
from enginesmith.common.runners.pytorch import named_tensors
from enginesmith.models.imx.memory import LAYERS
from enginesmith.models.imx.preprocessing import as_input

_BITS = np.array([8, 4, 2])
_SQUARED_ERROR = np.array([0, 1, 16])  # Beside that of 4 bits. Each bit less doubles the error.
_PIXELS, _FEWEST_IMAGES = 2**19, 2
_NOT_WORTH_IT = 0.1  # The smallest layers, up to this share of the budget, simply keep 8 bits.


@torch.no_grad()
def narrow_layers(traced: fx.GraphModule, images: np.ndarray, budget: int) -> dict[str, int]:
    """Node name to 4 or 2, with the least squared error in the outputs that fits `budget` bytes.

    Each layer is rounded alone, and the errors of several are taken to add.
    """
    called = {
        str(node.target): node.name for node in traced.graph.nodes if node.op == "call_module"
    }
    layers = [(called[n], part) for n, part in traced.named_modules() if isinstance(part, LAYERS)]
    layers.sort(key=lambda named: named[1].weight.numel())
    sizes = np.array([layer.weight.numel() for _, layer in layers])
    room = budget - sizes.sum() * _BITS[-1] / 8  # Were every layer at its narrowest
    small = int((sizes.cumsum() <= min(_NOT_WORTH_IT * budget, room / 4)).sum())
    layers, sizes, budget = layers[small:], sizes[small:], budget - sizes[:small].sum()

    count = min(max(_PIXELS // images[0, 0].size, _FEWEST_IMAGES), len(images))
    batch = torch.from_numpy(as_input(images[np.linspace(0, len(images) - 1, count).astype(int)]))
    wanted = traced(batch)
    errors = np.array(
        [
            _error(traced, layer, batch, wanted)
            for _, layer in progress.track(layers, "Measuring each layer at 4 bits")
        ]
    )
    one_each = LinearConstraint(np.kron(np.eye(len(layers)), np.ones(len(_BITS))), 1, 1)
    fits = LinearConstraint(np.outer(sizes, _BITS / 8).ravel(), 0, budget)
    costs = np.outer(errors / max(errors.max(), 1e-30) + 1e-6, _SQUARED_ERROR).ravel()
    solved = milp(1e3 * costs, constraints=[one_each, fits], integrality=1, bounds=Bounds(0, 1))
    chosen = _BITS[solved.x.reshape(len(layers), -1).argmax(axis=1)]
    return {name: int(bits) for (name, _), bits in zip(layers, chosen, strict=True) if bits < 8}


def _error(traced: fx.GraphModule, layer: nn.Module, batch: Tensor, wanted: object) -> float:
    exact = layer.get_parameter("weight")
    layer.weight = nn.Parameter(_at_4_bits(exact))
    try:
        pairs = zip(named_tensors(traced(batch)), named_tensors(wanted), strict=True)
    finally:
        layer.weight = exact
    return sum(
        float((a - b).square().sum() / b.square().sum().clamp_min(1e-30))
        for (_, a), (_, b) in pairs
    )


def _at_4_bits(weight: Tensor) -> Tensor:
    """Each row on the best of a few grids, much as the toolkit will do it."""
    rows = weight.flatten(1)
    peaks = rows.abs().amax(1, keepdim=True).clamp_min(1e-30)
    steps = (peaks * share / 8 for share in (1, 0.8, 0.6, 0.45))
    tried = torch.stack([(rows / step).round().clamp(-8, 7) * step for step in steps])
    best = (tried - rows).square().sum(2).argmin(0)
    return tried[best, torch.arange(len(rows))].reshape_as(weight)
