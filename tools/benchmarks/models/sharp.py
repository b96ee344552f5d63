"""SHARP through the whole pipeline, in units of one forward pass of the model itself."""

import argparse
import dataclasses
import sys
from collections.abc import Iterator
from pathlib import Path

from enginesmith.tests.support.sharp_reference import DATA, write_checkpoint
from enginesmith.tools.benchmarks import measuring
from enginesmith.tools.benchmarks.measuring import Row, enginesmith, measure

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


def rows() -> Iterator[Row]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=("full", "small"), default="full")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="leave the files here")
    args = parser.parse_args()
    with measuring.scratch_folder() as folder:
        checkpoint = write_checkpoint(args.size, folder / "seeded.pt")
        config, output = DATA / args.size / "config.json", Path(args.keep or folder, "sharp.onnx")
        whole = measure([sys.executable, "-c", _FORWARD, checkpoint, config])
        seconds, cpu_seconds = map(float, whole.output.split())
        export = enginesmith("export", "sharp", "-c", checkpoint, "--config", config, "-o", output)
    forward = dataclasses.replace(whole, seconds=seconds, cpu_seconds=cpu_seconds)
    for name, cost in (("forward", forward), ("export", export)):
        yield {
            "run": name,
            "seconds": f"{cost.seconds:.0f} ({cost.seconds / seconds:.1f})",
            "CPU seconds": f"{cost.cpu_seconds:.0f} ({cost.cpu_seconds / cpu_seconds:.1f})",
            "peak GB": cost.peak_gb,
        }
    for f in (figure for gate in export.report["gates"] for figure in gate["figures"]):
        yield {"figure": f["metric"], "value": f"{f['value']:.2g} {f['unit']}", "limit": f["limit"]}
    for name in ("weight_bytes", "activation_bytes"):
        yield {"figure": name, "value": f"{export.report['engine'][name] / 1e6:,.0f} MB"}


if __name__ == "__main__":
    measuring.show(rows())
