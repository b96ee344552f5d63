"""SHARP through the whole pipeline, in units of one forward pass of the model itself."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from enginesmith.common.paths import enter_users_folder
from enginesmith.tests.sharp_reference import DATA, write_checkpoint
from enginesmith.tools.benchmarks.measuring import ENGINESMITH, header, measure, row

# Prints the pass's seconds, by the clock and of CPU.
_FORWARD = """
import sys, time, pathlib
from enginesmith.common.runners.pytorch import PyTorch
from enginesmith.models.sharp.recipe import sharp_recipe
recipe = sharp_recipe(*map(pathlib.Path, sys.argv[1:]))
start, used = time.perf_counter(), time.process_time()
PyTorch(recipe.module)(recipe.samples[0].inputs)
print(time.perf_counter() - start, time.process_time() - used)
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=("full", "small"), default="full")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the files here")
    args = parser.parse_args()
    enter_users_folder()
    with tempfile.TemporaryDirectory() as scratch:
        checkpoint = write_checkpoint(args.size, Path(scratch, "seeded.pt"))
        config, output = DATA / args.size / "config.json", Path(args.keep or scratch, "sharp.onnx")
        forward = measure([sys.executable, "-c", _FORWARD, checkpoint, config])
        seconds, cpu_seconds = map(float, forward.output.split())
        header("run", "seconds", "ratio", "CPU seconds", "ratio", "peak GB")
        row(
            [
                "forward",
                f"{seconds:.0f}",
                1,
                f"{cpu_seconds:.0f}",
                1,
                f"{forward.peak_bytes / 1e9:.1f}",
            ]
        )
        flags: list[str | Path] = ["-c", checkpoint, "--config", config, "-o", output, "--json"]
        export = measure([*ENGINESMITH, "export", "sharp", *flags])
    times = (
        export.seconds,
        export.seconds / seconds,
        export.cpu_seconds,
        export.cpu_seconds / cpu_seconds,
    )
    row(["export", *(f"{value:.1f}" for value in (*times, export.peak_bytes / 1e9))])
    report = json.loads(export.output)
    print()
    header("figure", "value", "limit")
    for figure in (f for gate in report["gates"] for f in gate["figures"] if f["limit"] != "inf"):
        row([figure["metric"], f"{figure['value']:.2g} {figure['unit']}", figure["limit"]])
    for name in ("weight_bytes", "activation_bytes"):
        row([f"engine {name}", f"{report['engine'][name] / 1e6:,.0f} MB", ""])


if __name__ == "__main__":
    main()
