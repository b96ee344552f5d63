"""What runs a file on a device, behind `Model`."""

import abc
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Arrays, Runner
from enginesmith.trt.layers import Layer
from enginesmith.trt.options import Profile

PROFILED_RUNS = 9  # Of which each layer's median time is taken


@dataclass(frozen=True)
class Times:
    """The seconds of each run. Only a GPU has the others."""

    whole: Sequence[float]  # From arrays on the host to arrays on the host
    without_copies: Sequence[float] = ()  # Nor with a CUDA graph
    as_cuda_graph: Sequence[float] = ()  # Without copies
    gpu_bytes: int | None = None
    activation_bytes: int | None = None


class Session(abc.ABC):
    device = "cuda"
    backend: str
    tensorrt = ""  # The edition and version that run an engine
    stream: int | None = None  # Of one that takes tensors on the GPU
    profiles: Sequence[Profile] = ()
    notes: Sequence[str] = ()

    @abc.abstractmethod
    def __call__(self, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        """The inputs have been checked. The results are the caller's own."""

    def times(self, inputs: Arrays, warm_up: int, runs: int) -> Times:
        return Times(timed(lambda: self(inputs), warm_up, runs))

    def profiled(self, inputs: Arrays) -> tuple[Sequence[Layer], Mapping[str, float]]:
        """An engine's layers at these shapes, and each one's ms. Later calls are slower."""
        return (), {}


class OnCpu(Session):
    device = "cpu"

    def __init__(self, run: Runner, backend: str = "ONNX Runtime") -> None:
        self._run, self.backend = run, backend

    def __call__(self, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        return self._run(inputs)


def timed(run: Callable[[], object], warm_up: int, runs: int) -> list[float]:
    seconds = []
    for _ in progress.track(range(warm_up + runs), "Timing"):
        start = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - start)
    return seconds[warm_up:]
