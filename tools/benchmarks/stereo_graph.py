"""The cost of a stereo graph, beside any other ONNX file, and as the image grows."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import onnx

from enginesmith.common.graph.files import save_model
from enginesmith.common.onnx_export import export_graph
from enginesmith.common.paths import enter_users_folder
from enginesmith.models.stereo.recipe import stereo_recipe
from enginesmith.models.stereo.settings import StereoSettings
from enginesmith.tests.stereo_reference import write_checkpoint
from enginesmith.tools.benchmarks.measuring import ENGINESMITH, header, measure, row

# ONNX Runtime with its defaults, on one thread. Prints one run's user and system seconds.
_RUN = """
import os, sys, numpy as np, onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = 1
session = ort.InferenceSession(sys.argv[1], options, ["CPUExecutionProvider"])
noise = np.random.default_rng(0)
feed = {i.name: noise.standard_normal(i.shape, np.float32) for i in session.get_inputs()}
start = os.times()
session.run(None, feed)
print(os.times().user - start.user, os.times().system - start.system)
"""


def _costs(graph: Path, folder: Path) -> tuple[int, float, float, float, float]:
    """Nodes, CPU seconds, those of them outside the kernel, peak GB, and activations in MB."""
    ran = measure([sys.executable, "-c", _RUN, graph], {"GLIBC_TUNABLES": ""})  # As users run it
    built = measure([*ENGINESMITH, "build", graph, "-o", folder / "m.engine", "--json"])
    nodes = len(onnx.load(graph, load_external_data=False).graph.node)
    activations = json.loads(built.output)["engine"]["activation_bytes"]
    user, system = map(float, ran.output.split())
    return nodes, user + system, user, ran.peak_bytes / 1e9, activations / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--checkpoint", default="pruned", help="a file, or pruned, plain or starter (%(default)s)")
    add("--sizes", nargs="+", default=["480x640", "736x1280", "1088x1920"], metavar="HxW")
    add("--baseline", type=Path, help="an ONNX file; CPU times are given as ratios to its own")
    args = parser.parse_args()
    enter_users_folder()
    header(
        "graph", "nodes", "CPU seconds", "ratio", "user seconds", "ratio", "peak GB", "engine MB"
    )
    with tempfile.TemporaryDirectory() as scratch:
        folder, checkpoint, unit = Path(scratch), args.checkpoint, None
        if checkpoint in ("pruned", "plain"):
            checkpoint = str(write_checkpoint(checkpoint, folder / "seeded.pth"))
        for name in ([str(args.baseline)] if args.baseline else []) + args.sizes:
            graph = Path(name)
            if name in args.sizes:
                height, width = map(int, name.split("x"))
                recipe = stereo_recipe(
                    None if checkpoint == "starter" else checkpoint, StereoSettings(height, width)
                )
                save_model(export_graph(recipe, recipe.outputs), graph := folder / "ours.onnx")
            nodes, cpu, user, peak, activations = _costs(graph, folder)
            unit = unit or (cpu, user)
            times = f"{cpu:.1f}", f"{cpu / unit[0]:.2f}", f"{user:.1f}", f"{user / unit[1]:.2f}"
            row([name, nodes, *times, f"{peak:.2f}", f"{activations:.0f}"])


if __name__ == "__main__":
    main()
