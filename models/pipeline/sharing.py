"""Shares a run's options out among its graphs. Each option has to suit at least one of them."""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from enginesmith.common.base.errors import InputError
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.export.sampling import contract_of
from enginesmith.common.graph.files import load_model
from enginesmith.common.graph.modules import matches
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.precision.options import Fp16Options
from enginesmith.models.pipeline.options import ExportOptions

_Value = TypeVar("_Value")


def options_for(graphs: Mapping[str, Recipe], options: ExportOptions) -> dict[str, ExportOptions]:
    """Each gets the ranges of its own axes, and its own of the files that are given."""
    if list(graphs) == [""]:
        return {"": options}
    engine, axes = options.engine, {n: contract_of(r).places() for n, r in graphs.items()}
    if any(engine.profiles):
        raise InputError("This model has several graphs, so give its ranges by --axis.")
    known = sorted({axis for own in axes.values() for axis in own})
    if unknown := {axis for some in (engine.axes, *engine.profile_axes) for axis in some} - {
        *known
    }:
        raise InputError(
            f"--axis {min(unknown)}: no graph has that axis. Theirs: {', '.join(known) or 'none'}."
        )
    found = {}
    for name, own in axes.items():
        each = tuple(_only(some, own) for some in engine.profile_axes)
        plan = options.fp16.plan and _sibling(options.fp16.plan, name, graphs)
        found[name] = dataclasses.replace(
            options,
            engine=dataclasses.replace(engine, axes=_only(engine.axes, own), profile_axes=each),
            fp16=dataclasses.replace(options.fp16, plan=plan),
            reuse={stage: _sibling(file, name, graphs) for stage, file in options.reuse.items()},
        )
    return found


def patterns_for(graph: str, files: Mapping[str, Path], options: Fp16Options) -> Fp16Options:
    """Without the patterns that name only the other graphs' nodes. `files` are the FP32 graphs."""
    if len(files) == 1 or not (patterns := {*options.keep_fp32, *options.keep_fp16}):
        return options
    named = {}
    for name, file in files.items():
        nodes = list(prepare(load_model(file)).graph.all_nodes())
        named[name] = {p for p in patterns if any(matches(node, p) for node in nodes)}
    foreign = set().union(*named.values()) - named[graph]

    def own(given: Sequence[str]) -> tuple[str, ...]:
        return tuple(pattern for pattern in given if pattern not in foreign)

    return dataclasses.replace(
        options, keep_fp32=own(options.keep_fp32), keep_fp16=own(options.keep_fp16)
    )


def _only(ranges: Mapping[str, _Value], axes: Collection[str]) -> dict[str, _Value]:
    return {axis: sizes for axis, sizes in ranges.items() if axis in axes}


def _sibling(file: Path, graph: str, names: Collection[str]) -> Path:
    """Any one graph's file stands for the others' beside it."""
    found = re.fullmatch(rf"(.*_)(?:{'|'.join(names)})([_.].*)", file.name)
    if not found:
        raise InputError(
            f"This model has the graphs {', '.join(names)}, and {file.name} is named after none "
            "of them. Give one graph's file, with the others' beside it."
        )
    return file.with_name(found[1] + graph + found[2])
