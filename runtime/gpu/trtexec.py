"""An engine through the system's `trtexec`, which loads it anew for each call."""

import contextlib
import json
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.base.errors import StageError
from enginesmith.runtime.session import PROFILED_RUNS, Session, Times
from enginesmith.trt import trtexec
from enginesmith.trt.engine_file import EngineFile, cannot_load
from enginesmith.trt.layers import Layer, from_inspector
from enginesmith.trt.options import Profile
from enginesmith.trt.profiles import profile_for

_RAW_TYPES = {"fp32": "float32", "fp16": "float16", "bf16": ml_dtypes.bfloat16}  # Else NumPy's


class Trtexec(Session):
    backend = "trtexec"
    notes = (
        "trtexec loads the engine for each call. For speed, make TensorRT's Python module "
        "importable: on a Jetson, by a virtual environment with --system-site-packages.",
    )

    def __init__(
        self, file: EngineFile, profiles: Sequence[Profile], outputs: Sequence[str]
    ) -> None:
        self.profiles = profiles
        self._file = file
        self._version = trtexec.version()
        self.tensorrt = f"TensorRT {'.'.join(map(str, self._version))}"
        self._names = {re.sub(r"[^A-Za-z0-9._,-]", "_", name): name for name in outputs}

    def __call__(self, inputs: Mapping[str, Any]) -> Arrays:
        # Raw files, because its JSON output keeps six digits and cannot spell NaN.
        with self._run(inputs, 1, ["--dumpRawBindingsToFile"]) as (folder, _):
            outputs = {}
            for raw in folder.glob("*.output.*.raw"):
                name, _, rest = raw.stem.rpartition(".output.")
                *sides, kind = rest.split(".")
                array = np.fromfile(raw, _RAW_TYPES.get(kind, kind))
                outputs[self._names.get(name, name)] = array.reshape([int(n) for n in sides if n])
            return outputs

    def times(self, inputs: Arrays, warm_up: int, runs: int) -> Times:
        seconds, flags = {}, ["--exportTimes=t.json"]
        for replay in (True, False):
            with self._run(inputs, warm_up + runs, flags, replay) as (folder, log):
                entries = json.loads((folder / "t.json").read_bytes())[-runs:]
            for key in ("latencyMs", "computeMs"):
                is_there = not replay or "capture on the stream has failed" not in log
                seconds[key, replay] = [e[key] / 1000 for e in entries if key in e and is_there]
        memory = re.search(r"device memory size: ([\d.]+) MiB", log)
        alone = seconds["computeMs", False], seconds["computeMs", True]
        activations = round(float(memory[1]) * 2**20) if memory else None
        return Times(seconds["latencyMs", False], *alone, activation_bytes=activations)

    def profiled(self, inputs: Arrays) -> tuple[Sequence[Layer], Mapping[str, float]]:
        flags = [
            "--profilingVerbosity=detailed",
            "--exportLayerInfo=l.json",
            "--exportProfile=p.json",
        ]
        with self._run(inputs, PROFILED_RUNS, flags) as (folder, _):
            listed, timed = (
                path.read_text(errors="replace") if path.exists() else "[]"
                for path in (folder / "l.json", folder / "p.json")
            )
        entries = (entry for entry in json.loads(timed) if "name" in entry)
        return from_inspector(listed), {entry["name"]: entry["medianMs"] for entry in entries}

    @contextlib.contextmanager
    def _run(
        self, inputs: Arrays, count: int, extra: list[str], replay: bool = False
    ) -> Iterator[tuple[Path, str]]:
        # An engine that was built with --versionCompatible loads only with it. Others ignore it.
        arguments = [f"--loadEngine={self._file.path.resolve()}", "--versionCompatible", *extra]
        arguments += ["--warmUp=0", "--duration=0", f"--iterations={count}"]
        arguments += trtexec.transfer_arguments(self._version[0], replay)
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
                raise cannot_load(self._file, ".".join(map(str, self._version)))
            if done.returncode:
                raise StageError("trtexec fails:\n  " + "\n  ".join(log.splitlines()[-6:]))
            yield Path(scratch), log
