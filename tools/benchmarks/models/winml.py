"""`export hf --until onnx` beside `winml export`: time, nodes, tags and metadata."""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path

import jsonschema

from enginesmith.common.graph.files import input_specs, load_model
from enginesmith.common.inputs.json_file import read_json_object
from enginesmith.tools.benchmarks import measuring
from enginesmith.tools.benchmarks.measuring import Row, enginesmith, measure

MODELS = ("sentence-transformers/all-MiniLM-L6-v2", "microsoft/resnet-50", "facebook/dinov2-small")
_NO_TELEMETRY = {"CI": "true"}  # winml never sends any where this is set.


def _facts(path: Path) -> tuple[int, set[str], list[list[str]]]:
    model = load_model(path)
    # From the JSON file, because winml's optimiser takes the tags off a transformer's nodes.
    tags = read_json_object(path.with_name(f"{path.stem}_htp_metadata.json"))["nodes"].values()
    sides = (json.loads(model.metadata_props[f"winml.io.{side}"]) for side in ("inputs", "outputs"))
    return len(model.graph), set(tags), [sorted(t["name"] for t in side) for side in sides]


def rows() -> Iterator[Row]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    winml = measuring.peer_python("WINML_LOCK").with_name("winml")
    schema = json.loads(next(winml.parents[1].rglob("htp_metadata_schema.json")).read_bytes())
    for model in parser.parse_args().models:
        with measuring.scratch_folder() as folder:
            ours, theirs, shapes = (folder / n for n in ("ours.onnx", "theirs.onnx", "shapes.json"))
            both = "-m", model, "--with-report"
            peer = measure([winml, "export", *both, "-o", theirs], _NO_TELEMETRY)
            # winml chooses its own sizes, so ours are given the same.
            specs = input_specs(load_model(theirs))
            shapes.write_text(json.dumps({name: {"shape": s.shape} for name, s in specs.items()}))
            flags = "--until=onnx", "--input-specs", shapes, "-o", ours
            own = enginesmith("export", "hf", *both, *flags)
            jsonschema.validate(read_json_object(folder / "ours_htp_metadata.json"), schema)
            nodes, tags, names = _facts(ours)
            their_nodes, their_tags, their_names = _facts(theirs)
        yield {
            "model": model,
            "time, ours / winml": f"{own.seconds / peer.seconds:.2f}",
            "nodes": nodes,
            "winml's": their_nodes,
            "tags shared": len(tags & their_tags),
            "only ours": len(tags - their_tags),
            "only winml's": len(their_tags - tags),
            "same tensor names": names == their_names,
        }


if __name__ == "__main__":
    measuring.show(rows())
