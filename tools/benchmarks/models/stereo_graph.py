"""The cost of a stereo graph, beside any other ONNX file, and as the image grows."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import onnx

from enginesmith.common.export.tracing.onnx_export import export_graph
from enginesmith.common.graph.files import save_model
from enginesmith.models.stereo.recipe import stereo_recipe
from enginesmith.models.stereo.settings import StereoSettings
from enginesmith.tests.support.stereo_reference import write_checkpoint
from enginesmith.tools.benchmarks import measuring
from enginesmith.tools.benchmarks.measuring import Row, enginesmith, measure

# ONNX Runtime with its defaults, on one thread. Prints one run's user and system seconds.
ONE_RUN = """
import os, sys, numpy as np, onnxruntime as ort
options = ort.SessionOptions()
options.intra_op_num_threads = 1
session = ort.InferenceSession(sys.argv[1], options, ["CPUExecutionProvider"])
noise = np.random.default_rng(0)
feed = {
    i.name: noise.random(i.shape, np.float32) if "float" in i.type
    else np.ones(i.shape, i.type[7:-1])
    for i in session.get_inputs()
}
start = os.times()
session.run(None, feed)
print(os.times().user - start.user, os.times().system - start.system)
"""


def rows() -> Iterator[Row]:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--checkpoint", default="pruned", help="a file, or pruned, plain or starter (%(default)s)")
    add("--sizes", nargs="+", default=["480x640", "736x1280", "1088x1920"], metavar="HxW")
    add("--baseline", type=Path, help="an ONNX file; CPU times are given as ratios to its own")
    args, unit = parser.parse_args(), None
    with measuring.scratch_folder() as folder:
        checkpoint = None if args.checkpoint == "starter" else args.checkpoint
        if checkpoint in ("pruned", "plain"):
            checkpoint = str(write_checkpoint(checkpoint, folder / "seeded.pth"))
        for name in ([str(args.baseline)] if args.baseline else []) + args.sizes:
            graph = Path(name)
            if name in args.sizes:
                height, width = map(int, name.split("x"))
                recipe = stereo_recipe(checkpoint, StereoSettings(height, width))
                graph = folder / "ours.onnx"
                save_model(export_graph(recipe, recipe.outputs).model, graph)
            ran = measure([sys.executable, "-c", ONE_RUN, graph], {"GLIBC_TUNABLES": ""})
            engine = enginesmith("build", graph, "-o", folder / "m.engine").report["engine"]
            user, system = map(float, ran.output.split())
            unit = unit or (user + system, user)
            yield {
                "graph": name,
                "nodes": len(onnx.load(graph, load_external_data=False).graph.node),
                "CPU seconds": f"{user + system:.1f} ({(user + system) / unit[0]:.2f})",
                "user seconds": f"{user:.1f} ({user / unit[1]:.2f})",
                "peak GB": f"{ran.peak_bytes / 1e9:.2f}",
                "engine MB": round(engine["activation_bytes"] / 1e6),
            }


if __name__ == "__main__":
    measuring.show(rows())
