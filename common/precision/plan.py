"""The precision plan: each node's format, which products are rescaled, and why."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir

from enginesmith.common.base.errors import InputError
from enginesmith.common.graph.files import subgraphs
from enginesmith.common.graph.modules import place
from enginesmith.common.graph.passes.portable import UNSPOKEN
from enginesmith.common.graph.products import BILINEAR
from enginesmith.common.inputs.json_file import read_json_object, require_format
from enginesmith.common.precision.formats import FP16, FP32, Format, Scaled

# Version 2 has the formats after FP16. An FP16 plan needs nothing of it, and stays version 1.
_FORMAT, _VERSION = "enginesmith.plan", 2
_LARGEST_SHIFT = 60  # Two of them still make a factor that float32 holds.


@dataclass(frozen=True)
class Rescale:
    """A product's two operands are multiplied by 2**shift, and its result divided, in FP32."""

    shifts: tuple[int, int]
    reason: str

    @property
    def all_shifts(self) -> tuple[int, int, int]:
        """The operands', and then their sum, by which the result and any bias move."""
        return *self.shifts, sum(self.shifts)


@dataclass(frozen=True)
class Choice:
    format: Format
    reason: str


@dataclass(frozen=True)
class Plan:
    """A format for each node. Both mappings are keyed by node name."""

    usual: Format  # Of every node that has no choice of its own
    chosen: Mapping[str, Choice]
    rescaled: Mapping[str, Rescale]
    scaled: Scaled | None = None  # The format of its 8-bit products, if that is what it is for

    @property
    def precision(self) -> Format:
        """The format that was asked for."""
        return self.scaled or self.usual

    def in_floats(self) -> "Plan":
        """Each 8-bit product gets the type around it: FP32 if it would have to be rescaled."""
        eight = {name for name, choice in self.chosen.items() if choice.format == self.scaled}
        chosen = {name: choice for name, choice in self.chosen.items() if name not in eight}
        chosen |= {n: Choice(FP32, r.reason) for n, r in self.rescaled.items() if n in eight}
        return Plan(self.usual, chosen, {n: r for n, r in self.rescaled.items() if n not in eight})

    def format_of(self, node: ir.Node) -> Format:
        choice = self.chosen.get(str(node.name))
        return choice.format if choice else self.usual


def plan_as_json(plan: Plan, model: ir.Model) -> dict[str, Any]:
    """The stored form: a list for each format, of the nodes that have a reason, in graph order."""
    lists: dict[str, list[Any]] = {FP32.name: []}
    rescaled = []
    for node in model.graph.all_nodes():
        entry: dict[str, Any] = {"node": node.name, "op": node.op_type, "module": place(node)}
        if choice := plan.chosen.get(str(node.name)):
            lists.setdefault(choice.format.name, []).append(entry | {"reason": choice.reason})
        if rescale := plan.rescaled.get(str(node.name)):
            rescaled.append(entry | {"shifts": list(rescale.shifts), "reason": rescale.reason})
    header = {"format": _FORMAT, "version": 1, "graph": fingerprint(model)}
    if plan.precision != FP16:
        header |= {"version": _VERSION, "precision": plan.precision.name}
    return header | lists | {"rescaled": rescaled}


def plan_text(stored: Mapping[str, Any]) -> str:
    """JSON with one node to a line, so that a diff shows which nodes changed."""

    def field(value: Any) -> str:
        if not isinstance(value, list) or not value:
            return json.dumps(value)
        return "[\n" + ",\n".join(f"    {json.dumps(item)}" for item in value) + "\n  ]"

    return "{\n" + ",\n".join(f'  "{key}": {field(v)}' for key, v in stored.items()) + "\n}\n"


def read_plan_file(path: Path, precision: str) -> dict[str, Any]:
    """The stored plan in a plan file or in a report, which has to be one for `precision`."""
    stored = read_json_object(path)
    if isinstance(stored.get("precision"), dict):
        stored = stored["precision"].get("plan") or {}
    require_format(stored, path, _FORMAT, _VERSION)
    if (found := stored.get("precision", FP16.name)) != precision:
        raise InputError(f"The plan {path} is for {found}, and this run is for {precision}.")
    return stored


def read_plan(path: Path, model: ir.Model, precision: Format = FP16) -> Plan:
    """The plan in `path`, which has to be one for this graph."""
    stored = read_plan_file(path, precision.name)
    if stored.get("graph") not in (fingerprint(model), fingerprint(model, spelled_out=True)):
        raise InputError(
            f"The plan {path} was made for another graph: its nodes, their wiring or their shapes "
            "differ from this one's. Another release may export another graph. Run without --plan "
            "to make a new one, or give the plan its own graph with --reuse-onnx."
        )
    try:
        lists = {FP32: stored[FP32.name]} | {f: stored.get(f.name, ()) for f in (precision, FP16)}
        chosen = {e["node"]: Choice(f, _reason(e)) for f, listed in lists.items() for e in listed}
        rescaled = {entry["node"]: _rescale(entry) for entry in stored["rescaled"]}
        scaled = precision if isinstance(precision, Scaled) else None
        plan = Plan(FP16 if scaled else precision, chosen, rescaled, scaled)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise InputError(f"The plan {path} is malformed: {cause}.") from error
    operators = {node.name: node.op_type for node in model.graph.all_nodes()}
    for name in (*plan.chosen, *plan.rescaled):
        if name not in operators:
            raise InputError(f"The plan {path} names the node {name!r}, which the graph lacks.")
        if name in plan.rescaled and operators[name] not in BILINEAR:
            raise InputError(f"The plan {path} rescales {name!r}, which is not a product.")
    return plan


def fingerprint(model: ir.Model, spelled_out: bool = False) -> str:
    """Of the structure, not the weights, so that a plan can be tried on a fine-tuned model.

    With `spelled_out` it is that of the graph as the exporter wrote it, which older plans have.
    """
    digest = hashlib.sha256()

    def described(value: ir.Value | None) -> object:
        given = value is not None and value.producer() is None
        return value and (value.name, given and (str(value.dtype), str(value.shape)))

    for node in model.graph.all_nodes():
        settings = {
            name: str(attribute.value)
            for name, attribute in sorted(node.attributes.items())
            if not subgraphs(node) and attribute.type != ir.AttributeType.TENSOR
        }
        if spelled_out and node.op_type in UNSPOKEN:
            settings = dict(sorted((dict([UNSPOKEN[node.op_type]]) | settings).items()))
        wiring = [list(map(described, side)) for side in (node.inputs, node.outputs)]
        digest.update(json.dumps([node.name, node.op_type, settings, wiring]).encode())
    return digest.hexdigest()


def _rescale(entry: Mapping[str, Any]) -> Rescale:
    first, second = entry["shifts"]
    if not all(type(shift) is int and abs(shift) <= _LARGEST_SHIFT for shift in (first, second)):
        raise ValueError(f"shifts are whole numbers of at most {_LARGEST_SHIFT}")
    return Rescale((first, second), _reason(entry))


def _reason(entry: Mapping[str, Any]) -> str:
    return str(entry.get("reason", "listed in the plan"))
