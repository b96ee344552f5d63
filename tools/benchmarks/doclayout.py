"""PP-DocLayoutV3's engine memory, beside that of the original recipe's FP32 graph."""

import argparse
import json
import tempfile
from pathlib import Path

import onnx
import torch
import transformers

from enginesmith.common.paths import enter_users_folder
from enginesmith.models.doclayout import conventions as graph
from enginesmith.models.doclayout.network import Original
from enginesmith.tests.seeded_doclayout import write_model
from enginesmith.tools.benchmarks.measuring import ENGINESMITH, header, measure, row


def _original(source: str, path: Path) -> None:
    """transformers' own forward, traced as it is."""
    detector = transformers.PPDocLayoutV3ForObjectDetection.from_pretrained(source)
    outputs = [graph.LOGITS, graph.BOXES, graph.ORDER, graph.MASKS]
    torch.onnx.export(
        Original(detector, masks=True).eval(),
        (torch.rand(1, 3, graph.SIDE, graph.SIDE),),
        str(path),
        input_names=[graph.INPUT],
        output_names=outputs,
        dynamic_axes={name: {0: "batch"} for name in (graph.INPUT, *outputs)},
        opset_version=17,
        dynamo=False,
    )


def _activation_bytes(path: Path, batch: int) -> int:
    shapes = [
        f"--{end}Shapes={graph.INPUT}:{size}x3x{graph.SIDE}x{graph.SIDE}"
        for end, size in (("min", 1), ("opt", 1), ("max", batch))
    ]
    engine = path.with_name("measured.engine")
    built = measure([*ENGINESMITH, "build", path, "-o", engine, *shapes, "--json"])
    return json.loads(built.output)["engine"]["activation_bytes"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a folder or a repository; by default seeded weights")
    args = parser.parse_args()
    enter_users_folder()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        source = args.model or str(write_model(folder / "seeded", classes=2, unit_gains=False))
        flags = ["--model", source, "-o", str(folder / "ours.onnx"), "--until=fp16"]
        export = measure([*ENGINESMITH, "export", "doclayout", *flags])
        print(
            f"{export.output}{export.seconds:.0f} s, {export.peak_bytes / 1e9:.1f} GB\n", flush=True
        )
        with torch.no_grad():
            _original(source, folder / "original.onnx")
        header("graph", "nodes", "activations, batch 1", "ratio", "batch 1 to 4", "ratio")
        units: dict[int, int] = {}
        for name in ("original", "ours", "ours_fp16"):
            path = folder / f"{name}.onnx"
            cells = [name, str(len(onnx.load(path).graph.node))]
            for batch in (1, 4):
                size = _activation_bytes(path, batch)
                cells += [f"{size / 1e6:,.0f} MB", f"{size / units.setdefault(batch, size):.2f}"]
            row(cells)


if __name__ == "__main__":
    main()
