"""A call of the starter through `enginesmith.load`, beside a bare ONNX Runtime session."""

import functools
import time
import timeit
from collections.abc import Callable, Iterator

import numpy as np
import onnxruntime

from enginesmith.models.load import load
from enginesmith.models.stereo.pairs import graph_inputs, motorcycle
from enginesmith.tools.benchmarks import measuring
from enginesmith.tools.benchmarks.measuring import Row, enginesmith

_RUNS = {(480, 640): 15, (64, 128): 40}
_REST = 0.3  # Seconds. A session's threads spin after its run, and would slow the other.


def _seconds(call: Callable[[], object]) -> float:
    time.sleep(_REST)
    return timeit.timeit(call, number=1)


def rows() -> Iterator[Row]:
    for (height, width), runs in _RUNS.items():
        with measuring.scratch_folder() as folder:
            path, size = folder / "m.onnx", (f"--height={height}", f"--width={width}")
            enginesmith("export", "stereo", *size, "--until=onnx", "--skip-check", "-o", path)
            inputs = dict(graph_inputs([motorcycle(height, width)[0]], uint8=False))
            bare = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
            calls = (
                functools.partial(bare.run, None, inputs),
                functools.partial(load(path, "cpu"), inputs),
            )
        theirs, ours = np.median([list(map(_seconds, calls)) for _ in range(runs)], axis=0)
        yield {
            "size": f"{height}x{width}",
            "bare session, ms": f"{1000 * theirs:.1f}",
            "ratio": f"{ours / theirs:.3f}",
        }


if __name__ == "__main__":
    measuring.show(rows())
