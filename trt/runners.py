"""Runs an engine. Everything here but `open_engine`'s refusals needs a GPU."""

import contextlib
import json
import re
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from enginesmith.common.base.arrays import Arrays, TensorSpec
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.trt import machine, trtexec
from enginesmith.trt.engine_file import EngineFile, read_engine_file, reported_profiles
from enginesmith.trt.options import Profile
from enginesmith.trt.profiles import profile_for

_RAW_TYPES = {"fp32": "float32", "fp16": "float16"}  # trtexec's other names are NumPy's.


class Engine(Protocol):
    """A runner that can also be timed."""

    profiles: Sequence[Profile]
    inputs: Mapping[str, TensorSpec] | None  # trtexec does not tell.

    def __call__(self, inputs: Arrays) -> Arrays: ...

    def latencies(self, inputs: Arrays, warm_up: int, runs: int) -> tuple[list[float], int | None]:
        """Seconds of each run, copies included, and the context's bytes of device memory."""


@contextlib.contextmanager
def open_engine(
    path: Path,
    backend: str = "auto",
    profiles: Sequence[Profile] = (),
    outputs: Sequence[str] = (),
) -> Iterator[Engine]:
    """`profiles` and `outputs` tell trtexec what the Python API reads from the engine itself."""
    file = read_engine_file(path)
    if backend != "auto" and (backend == "rtx") != file.is_rtx:
        raise InputError(
            f"The {backend} back end cannot load {file}. Rebuild it with that back end."
        )
    if backend != "trtexec" and not machine.gpus():
        raise StageError(
            f"Running {file}, needs a GPU, and none is seen. See `enginesmith doctor`."
        )
    if backend == "auto":
        full = (
            "tensorrt"
            if machine.is_installed("tensorrt") or not machine.trtexec_path()
            else "trtexec"
        )
        backend = "rtx" if file.is_rtx else full
    if machine.choose_backend(backend) == "trtexec":
        yield _Trtexec(file, profiles or reported_profiles(path), outputs)
        return
    with _polygraphy_runner(file) as runner:
        yield _Polygraphy(runner)


def _cannot_load(file: EngineFile, installed: str) -> StageError:
    gpu = next(map(str, machine.gpus()), "no GPU")
    return StageError(
        f"{file}, does not load under TensorRT {installed} on {gpu}. An engine is tied to the "
        "version and the GPUs that it was built for: rebuild it here with `enginesmith build`."
    )


def _polygraphy_runner(file: EngineFile) -> Any:
    from polygraphy import config, exception
    from polygraphy.mod.trt_importer import lazy_import_trt

    config.USE_TENSORRT_RTX = file.is_rtx
    from polygraphy.backend.trt import TrtRunner, engine_from_bytes

    try:
        return TrtRunner(engine_from_bytes(file.path.read_bytes()))
    except (exception.PolygraphyException, TypeError) as error:  # No runtime gives a TypeError.
        raise _cannot_load(file, lazy_import_trt().__version__) from error


class _Polygraphy:
    def __init__(self, runner: Any) -> None:
        self._runner = runner
        self._active = 0
        self.inputs: Mapping[str, TensorSpec] | None = {
            name: TensorSpec(np.dtype(m.dtype), tuple(None if n < 0 else n for n in m.shape))
            for name, m in runner.get_input_metadata(use_numpy_dtypes=True).items()
        }
        dynamic = [name for name, spec in self.inputs.items() if None in (spec.shape or ())]
        self.profiles: Sequence[Profile] = [
            {name: self._ends(name, index) for name in dynamic}
            for index in range(runner.engine.num_optimization_profiles if dynamic else 0)
        ]

    def __call__(self, inputs: Arrays) -> Arrays:
        # The runner reuses its output buffers.
        return {name: np.array(array) for name, array in self._infer(inputs).items()}

    def latencies(self, inputs: Arrays, warm_up: int, runs: int) -> tuple[list[float], int | None]:
        self._infer(inputs)
        seconds = []
        for _ in range(warm_up + runs):
            start = time.perf_counter()
            self._runner.infer(inputs, check_inputs=False)
            seconds.append(time.perf_counter() - start)
        return seconds[warm_up:], self._runner.engine.device_memory_size_v2

    def _infer(self, inputs: Arrays) -> Arrays:
        from polygraphy.exception import PolygraphyException

        index = profile_for(self.profiles, {name: array.shape for name, array in inputs.items()})
        if index != self._active:
            self._runner.set_profile(index)
            self._active = index
        try:
            return self._runner.infer(inputs)
        except PolygraphyException as error:
            raise StageError(f"The engine fails to run: {error}") from error

    def _ends(self, name: str, index: int) -> Any:
        return tuple(map(tuple, self._runner.engine.get_tensor_profile_shape(name, index)))


class _Trtexec:
    inputs: Mapping[str, TensorSpec] | None = None

    def __init__(self, file: EngineFile, profiles: Sequence[Profile], outputs: Sequence[str]):
        self.profiles = profiles
        self._file = file
        self._version = trtexec.version()
        self._names = {re.sub(r"[^A-Za-z0-9._,-]", "_", name): name for name in outputs}

    def __call__(self, inputs: Arrays) -> Arrays:
        # Raw files, because its JSON output keeps six digits and cannot spell NaN.
        with self._run(inputs, 1, ["--dumpRawBindingsToFile"]) as (folder, _):
            outputs = {}
            for raw in folder.glob("*.output.*.raw"):
                name, _, rest = raw.stem.rpartition(".output.")
                *sides, kind = rest.split(".")
                array = np.fromfile(raw, _RAW_TYPES.get(kind, kind))
                outputs[self._names.get(name, name)] = array.reshape([int(n) for n in sides if n])
            return outputs

    def latencies(self, inputs: Arrays, warm_up: int, runs: int) -> tuple[list[float], int | None]:
        with self._run(inputs, warm_up + runs, ["--exportTimes=times.json"]) as (folder, log):
            times = json.loads((folder / "times.json").read_bytes())
        memory = re.search(r"device memory size: ([\d.]+) MiB", log)
        seconds = [entry["latencyMs"] / 1000 for entry in times[-runs:]]
        return seconds, round(float(memory[1]) * 2**20) if memory else None

    @contextlib.contextmanager
    def _run(self, inputs: Arrays, count: int, extra: list[str]) -> Iterator[tuple[Path, str]]:
        arguments = [f"--loadEngine={self._file.path.resolve()}", *extra]
        arguments += ["--warmUp=0", "--duration=0", f"--iterations={count}"]
        arguments += trtexec.transfer_arguments(self._version[0])
        shapes = {name: array.shape for name, array in inputs.items()}
        files = {name: f"{index}.bin" for index, name in enumerate(inputs)}
        if inputs:
            arguments.append(f"--loadInputs={trtexec.named_list(files)}")
            arguments.append(f"--useProfile={profile_for(self.profiles, shapes)}")
            dynamic = self.profiles[0] if self.profiles else shapes
            arguments.append(f"--shapes={trtexec.shape_list({n: shapes[n] for n in dynamic})}")
        with tempfile.TemporaryDirectory() as scratch:
            for name, file in files.items():
                inputs[name].tofile(Path(scratch) / file)
            done = trtexec.run(arguments, Path(scratch))
            log = done.stdout.decode(errors="replace")
            if done.returncode and "deserializ" in log.lower() and "Engine deserialized" not in log:
                raise _cannot_load(self._file, ".".join(map(str, self._version)))
            if done.returncode:
                raise StageError("trtexec fails:\n  " + "\n  ".join(log.splitlines()[-6:]))
            yield Path(scratch), log
