"""Each file's accuracy beside the FP32 graph's, as a report's table and as a gate."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from enginesmith.common.base import progress
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.evaluation.accuracy import ERRORS, LOSS, SCORES, Accuracy, Data, loss
from enginesmith.common.gates.gate import Figure, Gate, verdict
from enginesmith.runtime.choices import Choice
from enginesmith.runtime.kinds import Kind
from enginesmith.runtime.model import Model
from enginesmith.runtime.verified import FileSet
from enginesmith.trt import machine

NAMES = "accuracy", "accuracy on labels against FP32 ONNX's"
LIMITS = tuple(measure + LOSS for measure in (*SCORES, *ERRORS))
Row = dict[str, Any]


def opened(
    files: FileSet, kinds: Sequence[Kind], skipped: dict[str, str]
) -> Iterator[tuple[str, Model]]:
    """Each file that runs here, with its role; FP32 first. The others go into `skipped`."""
    if not (files.fp32 and files.fp32.exists()) or files.whole.graphs:
        raise InputError(f"Accuracy is measured beside one FP32 graph, which {files.path} lacks.")
    for role in ("fp32", "narrow", "engine"):
        devices = ["cuda"] if role == "engine" else ["cuda", "cpu"] if machine.gpus() else ["cpu"]
        for path in files.named(role):
            for device in devices:
                try:
                    model = Choice(files, path, role, device).open("auto", kinds)
                except (InputError, StageError) as error:
                    if (role, device) == ("fp32", "cpu"):  # No other file may be the reference.
                        raise
                    skipped[path.name] = str(error)
                    continue
                skipped.pop(path.name, None)
                yield role, model
                break


def accuracy_of(model: Model, data: Data) -> Accuracy:
    if (kind := model.kind) is None or kind.accuracy is None:
        raise InputError(
            f"{model.path.name} has no task whose accuracy can be measured. A recipe of your own "
            "states its preprocessing and its task."
        )
    return kind.accuracy(model, data)


def measured(
    models: Iterator[tuple[str, Model]], data: Data, measure: Callable[[Model, Data], Accuracy]
) -> Iterator[list[Row]]:
    """The rows of each file. The first is the reference."""
    reference = None
    for role, model in models:
        with model:
            progress.note(f"Measuring {model}.")
            model.holds_to_ranges = False  # What it clips is part of its accuracy.
            found = measure(model, data)
        reference = reference or found
        file = {"file": model.path.name, "role": role, "run_by": model.backend}
        rows = []
        for name, value in found.values.items():
            lost = loss(name, reference.values[name], value)
            own = {"measure": name, "value": round(value, 6), "loss": round(lost, 6)}
            rows.append(file | own | {"images": found.images, "data": found.digest})
        yield rows


def judged(
    files: Iterator[list[Row]], limits: Mapping[str, float]
) -> tuple[list[Row], Gate | None]:
    """All the rows, and with `limits` a verdict on the file that loses most."""
    rows = next(files)
    if unknown := limits.keys() - (known := [row["measure"] + LOSS for row in rows]):
        raise InputError(f"--limit {min(unknown)}: this model and data have {', '.join(known)}.")
    others = [row for some in files for row in some]
    if limits and not others:
        raise InputError(
            f"--limit {min(limits)}: only the FP32 graph runs here, and it loses nothing."
        )
    figures = []
    for name, limit in limits.items():
        value, file = max((r["loss"], r["file"]) for r in others if r["measure"] + LOSS == name)
        figures.append(Figure(name, value, limit, sample=file))
    return rows + others, verdict(*NAMES, tuple(figures)) if limits else None
