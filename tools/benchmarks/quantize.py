"""Runs `enginesmith quantize` beside the other quantisers, and judges all on unseen inputs."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from enginesmith.common.base.paths import enter_users_folder
from enginesmith.common.gates.gate import Case, record
from enginesmith.common.gates.metrics import Comparison, worst_output
from enginesmith.common.graph.files import load_model
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.inputs.samples import read_samples
from enginesmith.common.precision.formats import FORMATS
from enginesmith.common.precision.share import share_of
from enginesmith.common.runners.choose import runner_for
from enginesmith.common.runners.survey import Survey
from enginesmith.tools.benchmarks import fp16_subjects, measuring, quantize_peers
from enginesmith.tools.benchmarks.measuring import ContenderError, Cost, Row, enginesmith, measure

BUDGETS = {"resnet-50": 0.05, "dinov2-small": 0.2, "t5-small": 0.12}
TOOLS = ("enginesmith", "ModelOpt", "ModelOpt max", "ModelOpt FP32", "ONNX Runtime")


def _convert(tool: str, precision: str, folder: Path, budget: float, python: Path) -> Cost:
    source, samples, target = folder / "model.onnx", folder / "seen", _file(folder, tool, precision)
    if tool == "enginesmith":
        flags = f"--precision={precision}", f"--samples={samples}", f"--budget={budget}"
        return enginesmith("quantize", source, *flags, "-o", target)
    program = python if tool.startswith("ModelOpt") else sys.executable
    return measure(
        [program, "-P", quantize_peers.__file__, tool, precision, source, samples, target]
    )


def _file(folder: Path, tool: str, precision: str) -> Path:
    return folder / f"{tool.replace(' ', '_')}_{precision}.onnx"


def _agreement(comparisons: Sequence[Comparison]) -> str:
    """The same best class, or else the same nearest neighbour among the other inputs."""
    name = next(iter(comparisons[0].reference))

    def answers(outputs: Sequence[np.ndarray]) -> np.ndarray:
        if name == "logits":
            return np.stack(outputs).argmax(-1)
        vectors = np.stack([output[0].mean(0, dtype=np.float32) for output in outputs])
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)
        return (vectors @ vectors.T - 2 * np.eye(len(vectors))).argmax(1)

    sides = [c.reference[name] for c in comparisons], [c.candidate[name] for c in comparisons]
    return f"{(answers(sides[0]) == answers(sides[1])).sum()} of {len(comparisons)}"


def _quality(cases: Sequence[Case], target: Path, precision: str) -> Row:
    survey = Survey(prepare(load_model(target)))
    comparisons = [case.compared(survey) for case in cases]
    errors = list(map(worst_output, comparisons))
    row: Row = {"median error": f"{np.median(errors):.2g}", "worst": f"{max(errors):.3g}"}
    row["same answer"] = _agreement(comparisons)
    return row | {"share": f"{share_of(survey, FORMATS[precision]).value:.1%}"}


def _memory(target: Path) -> str:
    try:
        engine = enginesmith("build", target, "-o", target.with_suffix(".engine")).report["engine"]
    except ContenderError:
        return "does not build"
    return f"{engine['weight_bytes'] / 1e6:.0f} + {engine['activation_bytes'] / 1e6:.0f}"


def rows() -> Iterator[Row]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(BUDGETS), default=list(BUDGETS))
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("--precision", choices=("int8", "fp8"), default="int8")
    parser.add_argument("--samples", type=int, default=32, help="for each tool (%(default)s)")
    parser.add_argument("-o", "--output", type=Path, default=Path("out/benchmarks/quantize"))
    args, python = parser.parse_args(), measuring.peer_python("AUTOCAST_LOCK")
    enter_users_folder()
    for name in args.models:
        folder = args.output / f"{name}_{args.samples}"
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / "model.onnx").exists():
            subjects = sys.executable, "-P", "-m", fp16_subjects.__name__
            measure([*subjects, name, folder, str(args.samples)])
        model = prepare(load_model(folder / "model.onnx"))
        cases = record(runner_for(model), read_samples([folder / "unseen"], None), "")
        for tool in (t for t in args.tools if args.precision == "int8" or t != "ONNX Runtime"):
            cost = _convert(tool, args.precision, folder, BUDGETS[name], python)
            target = _file(folder, tool, args.precision)
            row: Row = {"model": f"{name} ({BUDGETS[name]})", "tool": tool}
            row |= _quality(cases, target, args.precision) | {"engine MB": _memory(target)}
            yield row | {
                "seconds": round(cost.seconds),
                "peak GiB": f"{cost.peak_bytes / 2**30:.2f}",
            }


if __name__ == "__main__":
    measuring.show(rows())
