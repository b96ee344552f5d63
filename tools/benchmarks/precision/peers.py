"""Runs `enginesmith fp16` or `quantize` beside other tools, and judges all on unseen inputs."""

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
from enginesmith.common.runners.onnx_runtime import runtime_rejection
from enginesmith.common.runners.survey import Survey
from enginesmith.tools.benchmarks import measuring
from enginesmith.tools.benchmarks.measuring import ContenderError, Cost, Row, enginesmith, measure
from enginesmith.tools.benchmarks.precision import peer_tools, subjects

_MODELOPT = ("ModelOpt", "ModelOpt max", "ModelOpt FP32")
_PEERS = {
    "fp16": ("onnxconverter-common", "ONNX Runtime", "AutoCast", "AutoCast 65504"),
    "int8": (*_MODELOPT, "ONNX Runtime"),
    "fp8": _MODELOPT,
}


def _convert(tool: str, precision: str, budget: float, target: Path, modelopt: Path) -> Cost:
    source = target.with_name("model.onnx")
    samples = target.with_name("few" if precision == "fp16" else "seen")
    if tool == "enginesmith":
        command = ["fp16"] if precision == "fp16" else ["quantize", f"--precision={precision}"]
        return enginesmith(
            *command, source, "--samples", samples, f"--budget={budget}", "-o", target
        )
    python = modelopt if tool.startswith(("AutoCast", "ModelOpt")) else sys.executable
    return measure([python, "-P", peer_tools.__file__, tool, precision, source, samples, target])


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


def _quality(cases: Sequence[Case], target: Path, precision: str, budget: float) -> Row:
    if runtime_rejection(target):
        return {"within the budget": "does not load"}
    survey = Survey(prepare(load_model(target)))
    comparisons = [case.compared(survey) for case in cases]
    errors = np.array(list(map(worst_output, comparisons)))
    return {
        "within the budget": f"{(errors <= budget).sum()} of {len(errors)}",
        "median error": f"{np.median(errors):.2g}",
        "worst": f"{errors.max():.2g}",
        "same answer": _agreement(comparisons),
        "share": f"{share_of(survey, FORMATS[precision]).value:.1%}",
    }


def _engine(target: Path) -> Row:
    try:
        engine = enginesmith("build", target, "-o", target.with_suffix(".engine")).report["engine"]
    except ContenderError:
        return {"kernels": "does not build"}
    return {
        "kernels": engine["kernels"]["kernels"],
        "MB written": f"{engine['kernels']['written_bytes'] / 1e6:.1f}",
        "engine MB": f"{engine['weight_bytes'] / 1e6:.0f} + {engine['activation_bytes'] / 1e6:.0f}",
    }


def rows() -> Iterator[Row]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", choices=_PEERS, default="fp16")
    parser.add_argument("--models", nargs="+", choices=subjects.SUBJECTS)
    parser.add_argument("--tools", nargs="+", choices={"enginesmith"}.union(*_PEERS.values()))
    parser.add_argument("--samples", type=int, default=subjects.SEEN, help="for 8 bits")
    parser.add_argument("-o", "--output", type=Path, default=Path("out/benchmarks/peers"))
    args, modelopt = parser.parse_args(), measuring.peer_python("AUTOCAST_LOCK")
    enter_users_folder()
    precision, budgets = args.precision, subjects.EIGHT_BIT_BUDGETS
    if precision == "fp16":
        budgets = {name: subject.budget for name, subject in subjects.SUBJECTS.items()}
    for name in (name for name in args.models or budgets if name in budgets):
        subjects.write(name, folder := args.output / f"{name}_{args.samples}", args.samples)
        reference = runner_for(prepare(load_model(folder / "model.onnx")))
        cases = record(reference, read_samples([folder / "unseen"], None), "")
        tools = "enginesmith", *_PEERS[precision]
        for tool in (tool for tool in args.tools or tools if tool in tools):
            target = folder / f"{tool.replace(' ', '_')}_{precision}.onnx"
            cost = _convert(tool, precision, budgets[name], target, modelopt)
            row: Row = {"model": f"{name} ({budgets[name]})", "tool": tool}
            row |= {"seconds": f"{cost.seconds:.1f}", "peak GiB": f"{cost.peak_bytes / 2**30:.2f}"}
            yield row | _quality(cases, target, precision, budgets[name]) | _engine(target)


if __name__ == "__main__":
    measuring.show(rows())
