"""What an exported graph says of itself: each node's tag, and winml's lists of its tensors."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx_ir as ir

from enginesmith.common.base.arrays import Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.graph.files import input_specs
from enginesmith.common.graph.modules import MODULE_KEY, module_path
from enginesmith.common.inputs import pretrained
from enginesmith.models.hf.settings import HfSettings
from enginesmith.models.hf.winml.hierarchy import Tags


@dataclass(frozen=True)
class Annotation:
    """A recipe's `annotate`."""

    settings: HfSettings
    tags: Tags
    missing: Sequence[str]  # The weights that the checkpoint lacks
    ranges: Mapping[str, list[float]]
    output_axes: Mapping[str, Mapping[int, str | int]]
    of_nodes: dict[str, str] = field(default_factory=dict)  # Filled in, even for a clean graph

    def __call__(self, graph: ir.Model) -> None:
        floats = (v for v in graph.graph.initializers.values() if v.dtype == ir.DataType.FLOAT)
        weights = (value.const_value for value in floats)
        if self.missing and any(w is not None and np.isnan(w.numpy()).any() for w in weights):
            raise pretrained.lacking_error(self.settings.model, list(self.missing))
        for node in graph.graph.all_nodes():
            node.metadata_props[MODULE_KEY] = f"{module_path(node)}.".removeprefix("model.")[:-1]
            self.of_nodes[str(node.name)] = self.tags.of(node)
        if self.settings.tags:
            self.tags.write(graph, self.settings.full_tags)
        else:
            for node in graph.graph.all_nodes():
                node.metadata_props.clear()
        for value in graph.graph.outputs:
            for index, side in self.output_axes.get(str(value.name), {}).items():
                if value.shape is None or index >= len(value.shape):
                    raise InputError(
                        f"dynamic_axes: the output {value.name!r} has no axis {index}."
                    )
                value.shape = ir.Shape(
                    [side if i == index else n for i, n in enumerate(value.shape)]
                )
        inputs = [
            {
                "name": name,
                "dtype": str(s.dtype),
                "shape": s.shape,
                "value_range": self.ranges[name],
            }
            for name, s in input_specs(graph).items()
        ]
        graph.metadata_props["winml.io.inputs"] = json.dumps(inputs)
        graph.metadata_props["winml.io.outputs"] = json.dumps(
            [{"name": v.name} for v in graph.graph.outputs]
        )


def value_ranges(config: Any, samples: Sequence[Sample]) -> dict[str, list[float]]:
    """What winml's consumers draw calibration data from; the upper end is not included."""
    ranges = {}
    for name, first in samples[0].inputs.items():
        values = np.concatenate([sample.inputs[name].reshape(-1) for sample in samples])
        if first.dtype.kind == "f":
            ranges[name] = [float(values.min()), float(values.max())]
        else:
            words = getattr(config, "vocab_size", 0) if name.endswith("input_ids") else 0
            ranges[name] = [0, max(int(values.max()) + 1, words, 2)]
    return ranges
