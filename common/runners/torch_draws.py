"""Gives a PyTorch module the random numbers that its graph gets in the interpreter."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from enginesmith.common.runners.draws import Draws


class Drawing(TorchDispatchMode):
    """Each random operator runs as it is, for its result's shape and type, and is then refilled."""

    def __init__(self, draws: Draws) -> None:
        super().__init__()
        self._draws = draws

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if torch.Tag.nondeterministic_seeded in func.tags and isinstance(result, torch.Tensor):
            names = (argument.name for argument in func._schema.arguments)
            given = dict(zip(names, args, strict=False)) | (kwargs or {})
            name = func.overloadpacket.__name__.removesuffix("_").removesuffix("_like")
            if (values := self._values(name, given, tuple(result.shape))) is not None:
                result.copy_(torch.as_tensor(values))
        return result

    def _values(self, name: str, given: Mapping[str, Any], shape: tuple[int, ...]) -> Any:
        if name in ("randn", "normal"):
            noise = torch.from_numpy(self._draws.normal(shape))
            return given.get("mean", 0) + given.get("std", 1) * noise
        if name in ("rand", "uniform", "randint"):
            low = given.get("low", given.get("from", 0))
            high = given.get("high", given.get("to", 1))
            values = low + (high - low) * self._draws.uniform(shape)
            return np.floor(values) if name == "randint" else values
        if name == "bernoulli":
            return torch.from_numpy(self._draws.uniform(shape)) < given.get("p", given["self"])
        if name == "multinomial":
            weights = np.atleast_2d(given["self"].double().numpy())
            return self._draws.classes(weights, shape[-1]).reshape(shape)
        return None
