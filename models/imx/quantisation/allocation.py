"""Chooses which layers get fewer than 8 bits, for a model whose weights do not fit."""

import numpy as np
import torch
from torch import Tensor, fx, nn

from enginesmith.common.base import progress
from enginesmith.common.planning.solver import Term, solve
from enginesmith.common.runners.pytorch import named_tensors
from enginesmith.models.imx.card import as_input
from enginesmith.models.imx.quantisation.memory import LAYERS

# By bits, beside the squared error of 4. Each bit less doubles the error.
_SQUARED_ERROR = {8: 0, 4: 1, 2: 16}
_PIXELS, _FEWEST_IMAGES, _PASSES = 2**19, 2, 4
_NOT_WORTH_IT = 0.1  # The smallest layers, up to this share of the budget, simply keep 8 bits.


@torch.no_grad()
def narrow_layers(traced: fx.GraphModule, images: np.ndarray, budget: int) -> dict[str, int]:
    """Node name to 4 or 2, with the least squared error in the outputs that fits `budget` bytes."""
    called = {
        str(node.target): node.name for node in traced.graph.nodes if node.op == "call_module"
    }
    layers = [(called[n], part) for n, part in traced.named_modules() if isinstance(part, LAYERS)]
    layers.sort(key=lambda named: named[1].weight.numel())
    sizes = np.array([layer.weight.numel() for _, layer in layers])
    room = budget - sizes.sum() * min(_SQUARED_ERROR) / 8  # Were every layer at its narrowest
    small = int((sizes.cumsum() <= min(_NOT_WORTH_IT * budget, room / 4)).sum())
    layers, sizes, budget = layers[small:], sizes[small:], budget - sizes[:small].sum()

    count = min(max(_PIXELS // images[0, 0].size, _FEWEST_IMAGES), len(images))
    batch = torch.from_numpy(as_input(images[np.linspace(0, len(images) - 1, count).astype(int)]))
    scores = _scores(traced, [layer.get_parameter("weight") for _, layer in layers], batch)
    options = {name: list(_SQUARED_ERROR) for name, _ in layers}
    errors, stored = [], []
    for name, score, size in zip(options, scores, sizes, strict=True):
        for bits, factor in _SQUARED_ERROR.items():
            errors.append(Term(factor * (score + 1e-6 * max(scores)), [[(name, [bits])]]))
            stored.append(Term(size * bits / 8, [[(name, [bits])]]))
    chosen = solve(options, errors, [(stored, budget)]) or dict.fromkeys(options, 2)
    return {name: bits for name, bits in chosen.items() if bits < 8}


def _scores(traced: fx.GraphModule, weights: list[nn.Parameter], batch: Tensor) -> list[float]:
    """Each weight's squared error in the outputs at 4 bits, by the planner's backward passes."""
    errors, scores = [_at_4_bits(weight) - weight for weight in weights], np.zeros(len(weights))
    names = {weight: name for name, weight in traced.named_parameters()}
    own = {names[weight]: weight.detach().requires_grad_() for weight in weights}
    chance = torch.Generator().manual_seed(0)
    with torch.enable_grad():
        results = named_tensors(torch.func.functional_call(traced, own, (batch,)))
        outputs = [output for _, output in results if output.requires_grad]
    for _ in progress.track(range(_PASSES), "Scoring the layers"):
        vectors = [
            torch.randn(y.shape, generator=chance).sign() / y.norm().clamp_min(1e-30)
            for y in outputs
        ]
        found = torch.autograd.grad(
            outputs, list(own.values()), vectors, retain_graph=True, materialize_grads=True
        )
        pairs = zip(found, errors, strict=True)
        scores += [float((g * error).flatten(1).sum(1).square().sum()) for g, error in pairs]
    return list(scores / _PASSES + 1e-30)


def _at_4_bits(weight: Tensor) -> Tensor:
    """Each row on the best of a few grids, much as the toolkit will do it."""
    rows = weight.flatten(1)
    peaks = rows.abs().amax(1, keepdim=True).clamp_min(1e-30)
    steps = (peaks * share / 8 for share in (1, 0.8, 0.6, 0.45))
    tried = torch.stack([(rows / step).round().clamp(-8, 7) * step for step in steps])
    best = (tried - rows).square().sum(2).argmin(0)
    return tried[best, torch.arange(len(rows))].reshape_as(weight)
