"""Runs `enginesmith fp16` beside the other converters, and judges all on inputs that none saw."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from enginesmith.common.base.paths import enter_users_folder
from enginesmith.common.gates.gate import Case, attempt, record
from enginesmith.common.gates.metrics import relative_error
from enginesmith.common.graph.files import load_model
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.inputs.samples import read_samples
from enginesmith.common.precision.formats import FP16
from enginesmith.common.precision.share import share_of
from enginesmith.common.runners.choose import runner_for
from enginesmith.common.runners.onnx_runtime import runtime_rejection
from enginesmith.common.runners.survey import Survey
from enginesmith.tools.benchmarks import fp16_peers, fp16_subjects, measuring
from enginesmith.tools.benchmarks.measuring import Cost, Row, enginesmith, measure

TOOLS = ("enginesmith", "onnxconverter-common", "ONNX Runtime", "AutoCast", "AutoCast 65504")


def _convert(tool: str, folder: Path, budget: float, target: Path, autocast: Path) -> Cost:
    source = folder / "model.onnx"
    if tool == "enginesmith":
        flags = ["--samples", str(folder / "seen"), "--budget", str(budget)]
        return enginesmith("fp16", source, *flags, "-o", target)
    python = autocast if tool.startswith("AutoCast") else sys.executable
    return measure([python, "-P", fp16_peers.__file__, tool, source, folder / "seen.json", target])


def _quality(cases: Sequence[Case], budget: float, target: Path) -> Row:
    if runtime_rejection(target):
        return {"within the budget": "does not load"}
    survey = Survey(prepare(load_model(target)))
    errors = np.array([attempt(survey, case, [relative_error(1)]) for case in cases])
    engine = enginesmith("build", target, "-o", target.with_suffix(".engine")).report["engine"]
    return {
        "within the budget": f"{(errors <= budget).sum()} of {len(errors)}",
        "median error": f"{np.median(errors):.2g}",
        "worst": f"{errors.max():.2g}",
        "FP16 share": f"{share_of(survey, FP16).value:.1%}",
        "Casts": sum(node.op_type == "Cast" for node in survey.reached),
        "kernels": engine["kernels"]["kernels"],
        "MB written": f"{engine['kernels']['written_bytes'] / 1e6:.1f}",
        "engine MB": round((engine["weight_bytes"] + engine["activation_bytes"]) / 1e6),
    }


def rows() -> Iterator[Row]:
    parser = argparse.ArgumentParser(description=__doc__)
    names = list(fp16_subjects.SUBJECTS)
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("-o", "--output", type=Path, default=Path("out/benchmarks/fp16"))
    args, autocast = parser.parse_args(), measuring.peer_python("AUTOCAST_LOCK")
    enter_users_folder()
    for name in args.models:
        folder, budget = args.output / name, fp16_subjects.SUBJECTS[name].budget
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / "model.onnx").exists():
            measure([sys.executable, "-P", "-m", fp16_subjects.__name__, name, folder])
        model = prepare(load_model(folder / "model.onnx"))
        cases = record(runner_for(model), read_samples([folder / "unseen"], None), "")
        for tool in args.tools:
            target = folder / f"{tool.replace(' ', '_')}.onnx"
            cost = _convert(tool, folder, budget, target, autocast)
            spent = {"seconds": f"{cost.seconds:.1f}", "peak GiB": f"{cost.peak_bytes / 2**30:.2f}"}
            row = {"model": f"{name} ({budget})", "tool": tool} | _quality(cases, budget, target)
            yield row | spent


if __name__ == "__main__":
    measuring.show(rows())
