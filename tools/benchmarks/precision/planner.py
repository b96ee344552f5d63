"""The planner on inputs that had no say in it, beside plain FP16 and an earlier checkout."""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from enginesmith.common.base.paths import enter_users_folder
from enginesmith.common.gates.gate import Case, attempt, record
from enginesmith.common.gates.metrics import relative_error
from enginesmith.common.graph.files import load_model, save_model
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.inputs.samples import read_samples
from enginesmith.common.precision.convert import convert
from enginesmith.common.precision.formats import FP16
from enginesmith.common.precision.propagation import Propagation
from enginesmith.common.runners.choose import runner_for
from enginesmith.tools.benchmarks.measuring import (
    ENGINESMITH,
    ContenderError,
    Cost,
    Row,
    measure,
    show,
)
from enginesmith.tools.benchmarks.precision import subjects
from enginesmith.tools.benchmarks.precision.subjects import ONLY_REPORTED, SUBJECTS
from enginesmith.trt.build import kernels_of

_BUDGETS = {
    "fp16": {name: subject.budget for name, subject in (SUBJECTS | ONLY_REPORTED).items()},
    "int8": subjects.EIGHT_BIT_BUDGETS | dict.fromkeys(ONLY_REPORTED, 0.1),
}
_SLACK = {"fp16": 1, "int8": 1.25}  # Times the budget, for an input to count as within it


def _within(cases: Sequence[Case], file: Path, limit: float) -> tuple[str, str]:
    run = runner_for(file)
    errors = np.array([attempt(run, case, [relative_error(1)]) for case in cases])
    return f"{(errors <= limit).sum()} of {len(errors)}", f"{errors.max():.2g}"


def _kernels(file: Path, case: Case) -> np.ndarray:
    """Their number, and the bytes that they write."""
    count = kernels_of(file, {name: array.shape for name, array in case.sample.inputs.items()})
    if count is None:
        raise ContenderError(f"{file} does not build.")
    return np.array([count.kernels, count.written_bytes or np.nan])


def _plain(folder: Path) -> Path:
    """The graph with every node in FP16 that has such a form."""
    propagation = Propagation(prepare(load_model(folder / "model.onnx")), FP16)
    plan = propagation.plan(propagation.shape_arithmetic(), {})
    save_model(convert(propagation.model, plan), folder / "plain.onnx")
    return folder / "plain.onnx"


def _row(folder: Path, precision: str, args: argparse.Namespace) -> Row:
    source, budget = folder / "model.onnx", _BUDGETS[precision][folder.name]
    command, samples = ("fp16", "few") if precision == "fp16" else ("quantize", "seen")
    words = *ENGINESMITH, command, source, "--samples", folder / samples, f"--budget={budget}"
    row: Row = {"model": f"{folder.name} ({budget})", "format": precision.upper()}
    try:
        ours = measure([*words, "--json", "-o", file := folder / f"{precision}.onnx"])
    except ContenderError as error:
        return row | {"refused": " ".join(str(error).split())[-700:]}
    cases = record(runner_for(source), read_samples([folder / args.inputs], None), "")
    plain = _kernels(_plain(folder), cases[0])

    def quality(file: Path, cost: Cost) -> Row:
        within, worst = _within(cases, file, budget * _SLACK[precision])
        kernels, written = (f"{ratio:.2f}" for ratio in _kernels(file, cases[0]) / plain)
        share = f"{cost.report['precision']['shares'].get(precision, 0):.1%}"
        return {
            "within": within,
            "worst": worst,
            "share": share,
            "kernels": kernels,
            "bytes": written,
        }

    row |= quality(file, ours) | {"CPU s": round(ours.cpu_seconds)}
    if args.baseline:
        plan, file = file.with_suffix(".plan.json"), folder / f"baseline_{precision}.onnx"
        old = measure([*words, "--json", "-o", file], {"PYTHONPATH": str(args.baseline.parent)})
        applied = measure([*words, "--plan", plan, "-o", folder / "applied.onnx"])
        row["CPU, ratio"] = f"{ours.cpu_seconds / old.cpu_seconds:.2f}"
        row["with no search"] = f"{applied.cpu_seconds / old.cpu_seconds:.2f}"
        row["peak, ratio"] = f"{ours.peak_bytes / old.peak_bytes:.2f}"
        row |= {f"its {title}": value for title, value in quality(file, old).items()}
    return row


def rows() -> Iterator[Row]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=_BUDGETS["fp16"], default=_BUDGETS["fp16"])
    parser.add_argument("--precisions", nargs="+", choices=_BUDGETS, default=_BUDGETS)
    parser.add_argument("--inputs", choices=("reported", "tuning"), default="reported")
    parser.add_argument("--baseline", type=Path, help="another checkout, named enginesmith")
    parser.add_argument("-o", "--output", type=Path, default=Path("out/benchmarks/planner"))
    args = parser.parse_args()
    enter_users_folder()
    for precision in args.precisions:
        for name in (name for name in args.models if name in _BUDGETS[precision]):
            if args.inputs == "tuning" and name in ONLY_REPORTED:
                continue
            subjects.write(name, folder := args.output / name)
            yield _row(folder, precision, args)


if __name__ == "__main__":
    show(rows())
