"""`export hf --until onnx` beside `winml export`: time, nodes, tags and metadata."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

import jsonschema
import onnx

from enginesmith.tools.benchmarks.measuring import ENGINESMITH, header, measure, peer_python, row

MODELS = ("sentence-transformers/all-MiniLM-L6-v2", "microsoft/resnet-50", "facebook/dinov2-small")
_NO_TELEMETRY = {"CI": "true"}  # winml never sends any where this is set.


def _facts(path: Path) -> tuple[int, set[str], dict[str, Any]]:
    model = onnx.load(path, load_external_data=False)
    # From the JSON file, because winml's optimiser takes the tags off a transformer's nodes.
    described = json.loads(path.with_name(f"{path.stem}_htp_metadata.json").read_bytes())
    tags = set(described["nodes"].values())
    stored = {
        p.key: json.loads(p.value) for p in model.metadata_props if p.key.startswith("winml.io")
    }
    return (
        len(model.graph.node),
        tags,
        {key: sorted(t["name"] for t in value) for key, value in stored.items()},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    python = peer_python("WINML_LOCK")
    schema = json.loads(next(python.parents[1].rglob("htp_metadata_schema.json")).read_bytes())
    header(
        "model",
        "time, ours / winml",
        "nodes",
        "winml's",
        "tags shared",
        "only ours",
        "only winml's",
        "same tensor names",
    )
    for model in parser.parse_args().models:
        with tempfile.TemporaryDirectory() as scratch:
            ours, theirs, shapes = (
                Path(scratch, name) for name in ("ours.onnx", "theirs.onnx", "shapes.json")
            )
            peer = measure(
                [python.with_name("winml"), "export", "-m", model, "-o", theirs, "--with-report"],
                _NO_TELEMETRY,
            )
            # winml chooses its own sizes, so ours are given the same.
            inputs = onnx.load(theirs, load_external_data=False).graph.input
            sizes = {
                i.name: {"shape": [d.dim_value for d in i.type.tensor_type.shape.dim]}
                for i in inputs
            }
            shapes.write_text(json.dumps(sizes))
            flags = ("--until", "onnx", "--with-report", "--input-specs", shapes)
            own = measure([*ENGINESMITH, "export", "hf", "-m", model, "-o", ours, *flags])
            jsonschema.validate(
                json.loads(ours.with_name("ours_htp_metadata.json").read_bytes()), schema
            )
            (nodes, tags, names), (their_nodes, their_tags, their_names) = (
                _facts(ours),
                _facts(theirs),
            )
        counts = map(len, (tags & their_tags, tags - their_tags, their_tags - tags))
        row(
            [
                model,
                f"{own.seconds / peer.seconds:.2f}",
                nodes,
                their_nodes,
                *counts,
                names == their_names,
            ]
        )


if __name__ == "__main__":
    main()
