"""Runs `enginesmith fp16` beside the other converters, and judges all on inputs that none saw."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from enginesmith.common.base.paths import enter_users_folder
from enginesmith.tools.benchmarks import fp16_peers, fp16_subjects, measuring
from enginesmith.tools.benchmarks.measuring import ENGINESMITH, Cost, Row, enginesmith, measure

TOOLS = ("enginesmith", "onnxconverter-common", "ONNX Runtime", "AutoCast", "AutoCast 65504")


def _convert(tool: str, folder: Path, budget: float, target: Path, autocast: Path) -> Cost:
    source = folder / "model.onnx"
    if tool == "enginesmith":
        flags = ["--samples", str(folder / "seen"), "--budget", str(budget)]
        return measure([*ENGINESMITH, "fp16", source, *flags, "-o", target])
    python = autocast if tool.startswith("AutoCast") else sys.executable
    return measure([python, "-P", fp16_peers.__file__, tool, source, folder / "seen.json", target])


def _quality(folder: Path, target: Path) -> Row:
    flags = ["--samples", str(folder / "unseen"), "--budget", "1e30"]
    try:
        report = enginesmith("check", folder / "model.onnx", target, *flags).report
        engine = enginesmith("build", target, "-o", target.with_suffix(".engine")).report["engine"]
    except measuring.ContenderError as error:
        print(error, file=sys.stderr)
        return {"error": "does not load, run or build"}
    return {
        "error": f"{report['gates'][0]['figures'][0]['value']:.2g}",
        "FP16 share": f"{report['precision']['fp16_share']:.1%}",
        "Casts": report["precision"]["casts"],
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
        for tool in args.tools:
            target = folder / f"{tool.replace(' ', '_')}.onnx"
            cost = _convert(tool, folder, budget, target, autocast)
            spent = {"seconds": f"{cost.seconds:.1f}", "peak GiB": f"{cost.peak_bytes / 2**30:.2f}"}
            yield {"model": f"{name} ({budget})", "tool": tool} | _quality(folder, target) | spent


if __name__ == "__main__":
    measuring.show(rows())
