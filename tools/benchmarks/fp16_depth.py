"""How the planner's time grows with a graph's depth, when it has to search."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from enginesmith.tools.benchmarks.measuring import ENGINESMITH, header, measure, row

_WIDTH = 192


def _graph(depth: int) -> onnx.ModelProto:
    """Residual layers. The middle one adds and takes away 3,000, which only a search can find."""
    noise = np.random.default_rng(0)
    weights = [numpy_helper.from_array(np.array(3000, np.float32), "offset")]
    nodes = []
    for layer in range(depth):
        matrix = noise.standard_normal((_WIDTH, _WIDTH), np.float32) / np.float32(
            np.sqrt(_WIDTH * depth)
        )
        weights.append(numpy_helper.from_array(matrix, f"w{layer}"))
        steps = [("MatMul", f"w{layer}"), ("Tanh",), ("Add", f"x{layer}")]
        steps += [("Add", "offset"), ("Sub", "offset")] if layer == depth // 2 else []
        names = [f"x{layer}", *(f"t{layer}_{i}" for i in range(len(steps) - 1)), f"x{layer + 1}"]
        for index, (operator, *others) in enumerate(steps):
            nodes.append(helper.make_node(operator, [names[index], *others], [names[index + 1]]))
    first, last = (
        [helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, (_WIDTH, _WIDTH))]
        for i in (0, depth)
    )
    graph = helper.make_graph(nodes, "deep", first, last, weights)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=10)


def main() -> None:
    header("layers", "CPU seconds", "ratio to the row above", "peak MB")
    with tempfile.TemporaryDirectory() as scratch:
        folder, before = Path(scratch), None
        for seed in range(4):
            sample = np.random.default_rng(seed).standard_normal((_WIDTH, _WIDTH), np.float32)
            np.savez(folder / f"{seed}.npz", x0=sample)
        for depth in (50, 500):
            onnx.save(_graph(depth), folder / "m.onnx")
            cost = measure(
                [
                    *ENGINESMITH,
                    "fp16",
                    folder / "m.onnx",
                    "--samples",
                    folder,
                    "-o",
                    folder / "h.onnx",
                ]
            )
            ratio = f"{cost.cpu_seconds / before:.1f}" if before else ""
            row([depth, f"{cost.cpu_seconds:.1f}", ratio, round(cost.peak_bytes / 1e6)])
            before = cost.cpu_seconds


if __name__ == "__main__":
    main()
