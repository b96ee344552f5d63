"""How the planner's time grows with a graph's depth, when it has to search."""

from collections.abc import Iterator

import numpy as np
import onnx

from enginesmith.common.graph import testing
from enginesmith.tools.benchmarks.measuring import Row, enginesmith, scratch_folder, show

_WIDTH = 192


def _graph(depth: int, faults: int) -> onnx.ModelProto:
    """Residual layers. So many `faults` add and take away 3,000, which only a search can find."""
    scale, shape = (_WIDTH * depth) ** -0.5, f"float[{_WIDTH},{_WIDTH}]"
    weights = {f"w{i}": testing.noise(100 + i, _WIDTH, _WIDTH, scale=scale) for i in range(depth)}
    body = ""
    for i in range(depth):
        body += f" p{i} = MatMul(x{i}, w{i})  t{i} = Tanh(p{i})"
        if i % (depth // faults) == depth // faults // 2:
            body += f" s{i} = Add(t{i}, x{i})  f{i} = Add(s{i}, k)  x{i + 1} = Sub(f{i}, k)"
        else:
            body += f" x{i + 1} = Add(t{i}, x{i})"
    text = f"g ({shape} x0) => ({shape} x{depth}) <float k = {{3000}}> {{ {body} }}"
    return testing.proto(text, 18, **weights)


def rows() -> Iterator[Row]:
    with scratch_folder() as folder:
        for seed in range(4):
            np.savez(folder / f"{seed}.npz", x0=testing.noise(seed, _WIDTH, _WIDTH))
        for depth, faults in ((50, 1), (500, 1), (990, 30)):
            graph = testing.saved(folder, _graph(depth, faults))
            cost = enginesmith("fp16", graph, "--samples", folder, "-o", folder / "half.onnx")
            seconds, peak = f"{cost.cpu_seconds:.1f}", round(cost.peak_bytes / 1e6)
            found = cost.report["precision"]
            row: Row = {"layers": depth, "faults": faults, "FP32 nodes": len(found["plan"]["fp32"])}
            yield row | {"Casts": found["casts"], "CPU seconds": seconds, "peak MB": peak}


if __name__ == "__main__":
    show(rows())
