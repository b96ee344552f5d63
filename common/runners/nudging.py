"""Runs a graph with its arithmetic slightly disturbed, to show how firm a result is.

A disturbance is in proportion to the value, so an exact zero stays one.
"""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.graph.products import is_product
from enginesmith.common.runners.interpreter import Interpreter
from enginesmith.common.runners.kernels import Kernel

_FP32_NOISE, _FP16_STEP = 2.0**-21, 2.0**-10  # The first is a few last bits.


def summing_noise(count: int) -> float:
    """How far two runtimes' sums of so many like values differ, as a share of the sum."""
    return _FP32_NOISE * float(np.clip(math.sqrt(count) / 4, 1, 128))


def nudged(run: Interpreter, inputs: Arrays, seed: int, rounds: bool) -> Arrays:
    """With FP32's own noise. If the file `rounds`, each weight moves by up to a step of FP16 too.

    No plan can spare a product's weights that. It can spare any other value.
    """
    chance = np.random.default_rng(seed)

    def moved(array: Any, by: float) -> Any:
        if getattr(array, "dtype", None) != np.float32:
            return array
        noise = 2 * chance.random(array.shape, np.float32) - 1
        return np.asarray(array * (1 + by * noise), np.float32)

    def noise_in(array: Any) -> float:
        return _FP32_NOISE if rounds else summing_noise(np.size(array))

    def around(node: ir.Node, arguments: list[Any], compute: Kernel) -> list[Any]:
        if not is_product(node):
            return compute(arguments)
        given = [
            moved(array, _FP16_STEP) if rounds and value and value.is_initializer() else array
            for value, array in zip(node.inputs, arguments, strict=True)
        ]
        return [moved(result, noise_in(result)) for result in compute(given)]

    return run({name: moved(array, noise_in(array)) for name, array in inputs.items()}, around)
