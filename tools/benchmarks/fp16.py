"""Runs `enginesmith fp16` beside the other converters, and judges all on inputs that none saw."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

from enginesmith.common.paths import enter_users_folder
from enginesmith.tools.benchmarks import fp16_peers, fp16_subjects
from enginesmith.tools.benchmarks.measuring import (
    ENGINESMITH,
    ContenderError,
    Cost,
    header,
    measure,
    peer_python,
    row,
)

TOOLS = ("enginesmith", "onnxconverter-common", "ONNX Runtime", "AutoCast", "AutoCast 65504")


def _convert(tool: str, folder: Path, budget: float, target: Path, autocast: Path) -> Cost:
    source = folder / "model.onnx"
    if tool == "enginesmith":
        flags = ["--samples", str(folder / "seen"), "--budget", str(budget)]
        return measure([*ENGINESMITH, "fp16", source, *flags, "-o", target])
    python = autocast if tool.startswith("AutoCast") else sys.executable
    return measure([python, "-P", fp16_peers.__file__, tool, source, folder / "seen.json", target])


def _quality(folder: Path, target: Path) -> list[str]:
    """The error, the FP16 share, the Casts and the engine's memory."""
    flags = ["--samples", str(folder / "unseen"), "--budget", "1e30", "--json"]
    checked = subprocess.run(
        [*ENGINESMITH, "check", folder / "model.onnx", target, *flags],
        capture_output=True,
        check=False,
    )
    report = json.loads(checked.stdout)
    if report["precision"] is None:
        return ["does not load", "", "", ""]
    figures, precision = report["gates"][0]["figures"], report["precision"]
    cells = [f"{figures[0]['value']:.2g}" if figures else "not finite"]
    cells += [f"{precision['fp16_share']:.1%}", str(precision["casts"])]
    try:
        built = measure(
            [*ENGINESMITH, "build", target, "-o", target.with_suffix(".engine"), "--json"]
        )
    except ContenderError:
        return [*cells, "does not build"]
    engine = json.loads(built.output)["engine"]
    return [*cells, f"{(engine['weight_bytes'] + engine['activation_bytes']) / 1e6:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    names = list(fp16_subjects.SUBJECTS)
    parser.add_argument("--models", nargs="+", choices=names, default=names)
    parser.add_argument("--tools", nargs="+", choices=TOOLS, default=TOOLS)
    parser.add_argument("-o", "--output", type=Path, default=Path("out/benchmarks/fp16"))
    args, autocast = parser.parse_args(), peer_python("AUTOCAST_LOCK")
    enter_users_folder()
    header(
        "model (budget)", "tool", "error", "FP16 share", "Casts", "engine MB", "seconds", "peak GiB"
    )
    for name in args.models:
        folder, budget = args.output / name, fp16_subjects.SUBJECTS[name].budget
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / "model.onnx").exists():
            measure([sys.executable, "-P", "-m", fp16_subjects.__name__, name, folder])
        for tool in args.tools:
            target = folder / f"{tool.replace(' ', '_')}.onnx"
            try:
                cost = _convert(tool, folder, budget, target, autocast)
            except ContenderError as error:
                print(error, file=sys.stderr)
                row([f"{name} ({budget})", tool, "fails", *[""] * 5])
                continue
            spent = [f"{cost.seconds:.1f}", f"{cost.peak_bytes / 2**30:.2f}"]
            row([f"{name} ({budget})", tool, *_quality(folder, target), *spent])


if __name__ == "__main__":
    main()
