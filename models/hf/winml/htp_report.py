"""The two files of `--with-report`, in the layout that `winml export` gives them."""

import collections
import datetime
import json
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.graph.files import input_specs, load_model
from enginesmith.common.graph.modules import TAG_KEY
from enginesmith.models.hf.winml.annotation import Annotation
from enginesmith.models.hf.winml.hierarchy import Level, tree_lines

METADATA, REPORT = "_htp_metadata.json", "_htp_export_report.md"


class HtpReport:
    """Made before the export, and called with the verified file."""

    def __init__(self, model: Any, task: str, annotation: Annotation, inputs: Arrays) -> None:
        self._started, self._model, self._task, self._inputs = time.monotonic(), model, task, inputs
        self._settings, self._hierarchy = annotation.settings, annotation.hierarchy
        self._known = annotation.of_nodes  # If this run makes the file, which may be clean of tags

    def __call__(self, path: Path, stem: Path) -> dict[str, bytes]:
        nodes = list((graph := load_model(path)).graph.all_nodes())
        tags = self._known or {str(node.name): self._hierarchy.tag_of(node) for node in nodes}
        outputs = [value.name for value in graph.graph.outputs]
        size, opset = round(path.stat().st_size / 2**20, 2), graph.opset_imports[""]
        now = datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        seconds = round(time.monotonic() - self._started, 2)
        levels = self._hierarchy.levels
        tagged = sum(node.name in tags for node in nodes)
        coverage = 100 * tagged / max(len(nodes), 1)
        counts = {
            "total_modules": sum(1 for _ in self._model.modules()),
            "total_parameters": sum(weight.numel() for weight in self._model.parameters()),
        }
        traced = {"modules_traced": len(levels), "execution_steps": 2 * self._hierarchy.calls}
        described = {
            "model_type": self._model.config.model_type,
            "task": self._task,
            "inputs": {
                name: {"shape": list(self._inputs[name].shape), "dtype": str(spec.dtype)}
                for name, spec in input_specs(graph).items()
            },
        }
        embedded = any(TAG_KEY in node.metadata_props for node in nodes)
        class_name = type(self._model).__name__
        source = {"name_or_path": self._settings.model, "class_name": class_name}
        tracer = {"builder": "enginesmith", "source": "trace", "outputs": outputs}
        content = {
            "export_context": {
                "timestamp": now,
                "strategy": "htp",
                "version": "1.0",
                "exporter": "enginesmith",
                "embed_hierarchy_attributes": embedded,
                "export_time_seconds": seconds,
            },
            "model": source | {"framework": "transformers"} | counts,
            "tracing": tracer | traced | described,
            "modules": _module(levels[0]),
            "nodes": dict(tags),
            "outputs": {
                "onnx_model": {
                    "path": path.name,
                    "size_mb": size,
                    "opset_version": opset,
                    "output_names": outputs,
                },
                "metadata": {"path": stem.name + METADATA},
                "report": {"path": stem.name + REPORT},
            },
            "report": {
                "steps": {
                    "model_preparation": {"completed": True, "model_class": class_name} | counts,
                    "input_generation": {"method": "real samples"} | described,
                    "hierarchy_building": {"completed": True} | traced,
                    "onnx_export": {
                        "opset_version": opset,
                        "do_constant_folding": self._settings.fold_constants,
                        "onnx_size_mb": size,
                        "output_names": outputs,
                    },
                    "node_tagging": {
                        "completed": True,
                        "total_nodes": len(nodes),
                        "tagged_nodes_count": tagged,
                        "coverage_percentage": coverage,
                    },
                    "tag_injection": {"tags_injected": embedded, "tags_stripped": not embedded},
                }
            },
            "statistics": {
                "export_time": seconds,
                "hierarchy_modules": len(levels),
                "traced_modules": len(levels),
                "onnx_nodes": len(nodes),
                "tagged_nodes": tagged,
                "empty_tags": len(nodes) - tagged,
                "coverage_percentage": coverage,
                "module_types": sorted({level.class_name for level in levels}),
            },
        }
        return {
            METADATA: json.dumps(content, indent=2).encode() + b"\n",
            REPORT: _markdown(content, levels[0]).encode(),
        }


def _module(level: Level) -> dict[str, Any]:
    children: dict[str, Any] = {}
    segments = collections.Counter(child.tag for child in level.children)
    for child in level.children:
        key = child.tag.rpartition("/")[2]
        if segments[child.tag] > 1:  # Siblings of one class are told apart by their attributes.
            key = f"{child.class_name}.{child.path.removeprefix(level.path).lstrip('.')}"
        children[key] = _module(child)
    own = {"class_name": level.class_name, "traced_tag": level.tag, "scope": level.path}
    return own | {"execution_order": level.order} | ({"children": children} if children else {})


def _markdown(content: Mapping[str, Any], root: Level) -> str:
    per_tag = collections.Counter(content["nodes"].values())
    facts = content["model"] | {k: content["tracing"][k] for k in ("task", "inputs", "outputs")}
    facts |= content["outputs"]["onnx_model"] | {"nodes": content["statistics"]["onnx_nodes"]}
    sections = {
        "Model": [f"{key}: {json.dumps(value)}" for key, value in facts.items()],
        "Module hierarchy": tree_lines(root, lambda level: f" ({per_tag[level.tag]} nodes)"),
        "Node tags": [f"{name}  {tag}" for name, tag in content["nodes"].items()],
    }
    # Indented blocks, so that no name from the model is read as Markdown.
    blocks = (
        f"## {title}\n\n" + "".join(f"    {part}\n" for line in lines for part in line.splitlines())
        for title, lines in sections.items()
    )
    return "# Export report\n\n" + "\n".join(blocks)
