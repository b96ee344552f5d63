"""Shares a run's options out among its graphs. Each option has to suit at least one of them."""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from enginesmith.common.base.errors import InputError
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.export.sampling import contract_of
from enginesmith.common.graph.files import load_model
from enginesmith.common.graph.modules import matches
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.precision.options import Fp16Options, export_stem
from enginesmith.models.pipeline.options import ExportOptions


def options_for(graphs: Mapping[str, Recipe], options: ExportOptions) -> dict[str, ExportOptions]:
    """Each gets the ranges of its own axes, and its own of the files that are given."""
    if list(graphs) == [""]:
        return {"": options}
    axes = {name: contract_of(recipe).places() for name, recipe in graphs.items()}
    found = {}
    for name, engine in options.engine.shared_out(axes).items():
        plan = options.fp16.plan and _sibling(options.fp16.plan, name, graphs)
        found[name] = dataclasses.replace(
            options,
            engine=engine,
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


def _sibling(file: Path, graph: str, names: Collection[str]) -> Path:
    """Any one graph's file stands for the others' beside it, and so does a lone graph's name."""
    stem = export_stem(file.stem)
    inserted = file.with_name(f"{stem}_{graph}{file.name.removeprefix(stem)}")
    if inserted.exists() and not file.exists():
        return inserted
    found = re.fullmatch(rf"(.*_)(?:{'|'.join(names)})([_.].*)", file.name)
    if not found:
        raise InputError(
            f"This model has the graphs {', '.join(names)}, and {file.name} is named after none "
            "of them. Give one graph's file, with the others' beside it."
        )
    return file.with_name(found[1] + graph + found[2])
