"""Opens a finished ONNX file or engine as a runner, for `enginesmith run`."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from enginesmith.common.arrays import Runner
from enginesmith.common.errors import InputError
from enginesmith.common.graph.files import input_specs, load_model
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.runners.emulation import EmulatedFp16
from enginesmith.common.runners.onnx_runtime import OnnxRuntime
from enginesmith.common.samples import TensorSpec
from enginesmith.trt.engine_file import is_engine
from enginesmith.trt.runners import open_engine


@dataclass(frozen=True)
class Artifact:
    run: Runner
    inputs: Mapping[str, TensorSpec]


@contextlib.contextmanager
def open_artifact(path: Path, outputs: Sequence[str] = ()) -> Iterator[Artifact]:
    """An FP16 graph is run with real rounding, so that its faults show as they would on a GPU."""
    if is_engine(path):
        with open_engine(path, outputs=outputs) as engine:
            yield Artifact(engine, engine.inputs or _inputs_beside(path))
        return
    model = load_model(path)
    weights = model.graph.initializers.values()
    is_half = any(value.dtype == ir.DataType.FLOAT16 for value in weights)
    yield Artifact(
        EmulatedFp16(prepare(model)) if is_half else OnnxRuntime(path), input_specs(model)
    )


def side_file(artifact: Path, ending: str) -> Path:
    """The file that the export wrote beside the artifact, such as `STEM_config.json`."""
    candidates = [artifact.stem, artifact.stem.removesuffix("_fp16")]
    for stem in candidates:
        if (path := artifact.with_name(stem + ending)).is_file():
            return path
    raise InputError(
        f"{artifact} needs {candidates[-1]}{ending} beside it, which the export wrote with it."
    )


def _inputs_beside(engine: Path) -> Mapping[str, TensorSpec]:
    return input_specs(load_model(side_file(engine, ".onnx")))
