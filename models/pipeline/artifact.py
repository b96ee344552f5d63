"""Opens a finished ONNX file or engine as a runner, for `enginesmith run`."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from enginesmith.common.base.arrays import Arrays, Runner, TensorSpec
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.graph.files import input_specs, load_model
from enginesmith.common.runners.choose import runner_for
from enginesmith.trt.engine_file import is_engine
from enginesmith.trt.runners import open_engine


@dataclass(frozen=True)
class Artifact:
    path: Path
    run: Runner
    inputs: Mapping[str, TensorSpec]
    metadata: Mapping[str, str] = field(default_factory=dict)  # An engine has none.

    def image_shape(self, names: Sequence[str], kind: str) -> tuple[int, ...]:
        """(B, C, H, W) of the first of `names`, which have to be the inputs. A free B is 1."""
        shape = self.inputs[names[0]].shape if set(self.inputs) == set(names) else None
        sides = [n if isinstance(n, int) else int(not axis) for axis, n in enumerate(shape or ())]
        if len(sides) != 4 or not all(sides):
            found = ", ".join(f"{name} {spec}" for name, spec in self.inputs.items())
            raise InputError(
                f"{self.path} is not a {kind} graph: it takes {found}, not "
                f"{' and '.join(names)} of one fixed size."
            )
        return tuple(sides)

    def results(self, inputs: Arrays, needed: Sequence[str]) -> Arrays:
        """Every output, once those that are `needed` are known to be there and finite."""
        outputs = self.run(inputs)
        for name in needed:
            if name not in outputs or not np.isfinite(outputs[name]).all():
                raise StageError(
                    f"{self.path} gives no finite {name!r}. Try `enginesmith check` on it."
                )
        return outputs


@contextlib.contextmanager
def open_artifact(path: Path, outputs: Sequence[str] = ()) -> Iterator[Artifact]:
    """An FP16 graph is run with real rounding, so that its faults show as they would on a GPU."""
    if is_engine(path):
        with open_engine(path, outputs=outputs) as engine:
            yield Artifact(path, engine, engine.inputs or _inputs_beside(path))
        return
    model = load_model(path)
    yield Artifact(path, runner_for(path), input_specs(model), model.metadata_props)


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
