"""PP-DocLayoutV3's engine memory, beside that of the original recipe's FP32 graph."""

import argparse
from collections.abc import Iterator
from pathlib import Path

import onnx
import torch
import transformers

from enginesmith.models.doclayout import conventions as graph
from enginesmith.models.doclayout.network import Original
from enginesmith.tests.support.seeded_doclayout import write_model
from enginesmith.tools.benchmarks import measuring
from enginesmith.tools.benchmarks.measuring import ENGINESMITH, Row, enginesmith, measure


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
    built = enginesmith("build", path, "-o", path.with_name("measured.engine"), *shapes)
    return built.report["engine"]["activation_bytes"]


def rows() -> Iterator[Row]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a folder or a repository; by default seeded weights")
    given, units = parser.parse_args().model, dict[int, int]()
    with measuring.scratch_folder() as folder, torch.no_grad():
        source = given or str(write_model(folder / "seeded", classes=2, unit_gains=False))
        flags = ["--model", source, "-o", str(folder / "ours.onnx"), "--until=fp16"]
        export = measure([*ENGINESMITH, "export", "doclayout", *flags])
        print(f"{export.output}{export.seconds:.0f} s, {export.peak_gb} GB")
        _original(source, folder / "original.onnx")
        for name in ("original", "ours", "ours_fp16"):
            row: Row = {"graph": name, "nodes": len(onnx.load(folder / f"{name}.onnx").graph.node)}
            for batch in (1, 4):
                size = _activation_bytes(folder / f"{name}.onnx", batch)
                ratio = size / units.setdefault(batch, size)
                row[f"activations up to batch {batch}"] = f"{size / 1e6:,.0f} MB ({ratio:.2f})"
            yield row


if __name__ == "__main__":
    measuring.show(rows())
