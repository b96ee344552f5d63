"""The gate on whole generations: the files, with their own cache, against `generate`."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pydantic

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Arrays, Runner, Sample, TensorSpec
from enginesmith.common.export.recipe_set import Chain
from enginesmith.common.gates.inputs.independence import digest
from enginesmith.common.gates.metrics import Metric
from enginesmith.common.graph.contract import Contract
from enginesmith.models.hf.generation import metrics
from enginesmith.models.hf.generation.rules import Rules
from enginesmith.models.hf.generation.steps import Steps, encoded
from enginesmith.runtime.kinds import ChainRun

if TYPE_CHECKING:  # It needs PyTorch, and following a stored generation does not.
    from enginesmith.models.hf.generation.reference import Generation

_OWN = ("tokens", "mask", "real", "may_stop", "most", "follows")  # The others are the encoder's.


def chain_of(found: Sequence["Generation"], rules: Rules, takes: Mapping[str, TensorSpec]) -> Chain:
    """`takes` are the decoder's inputs."""
    samples = [
        Sample(g.name, {**g.features, **{name: np.asarray(getattr(g, name)) for name in _OWN}})
        for g in found
    ]
    expected = {
        digest(sample.inputs): {"logits": g.logits, "tokens": g.tokens[:, g.start :]}
        for sample, g in zip(samples, found, strict=True)
    }
    steps, rows = sum(int(g.real.sum()) for g in found), sum(len(g.tokens) for g in found)
    longest = max(g.tokens.shape[1] for g in found)
    return Chain(
        samples,
        reference=lambda inputs: expected[digest(inputs)],
        run=functools.partial(_follow, rules, takes),
        onnx_metrics=metrics.of_generation(rules, "fp32"),
        fp16_metrics=metrics.of_generation(rules, "fp16"),
        quantized_metrics=metrics.of_generation(rules, "quantized"),
        name="generation",
        compares="generations by {} against PyTorch's generate",
        remarks=[f"In all: {rows} generations and {steps:,} steps, out to {longest} tokens."],
        settings={"rules": dataclasses.asdict(rules), "takes": Contract(takes).stored()},
    )


def from_settings(settings: Mapping[str, Any], strictness: str) -> tuple[ChainRun, list[Metric]]:
    rules = pydantic.TypeAdapter(Rules).validate_python(settings["rules"])
    run = functools.partial(_follow, rules, Contract.from_stored(settings["takes"]).inputs)
    return run, metrics.of_generation(rules, strictness)


def _follow(
    rules: Rules, takes: Mapping[str, TensorSpec], graphs: Mapping[str, Runner], inputs: Arrays
) -> Arrays:
    """Each step is given PyTorch's token, so that one tie does not spoil all that follows."""
    tokens, mask, real, may_stop, *_ = (inputs[name] for name in _OWN)
    features = {name: array for name, array in inputs.items() if name not in _OWN}
    fixed = encoded(graphs["encoder"], features) if features else {}
    steps = Steps(list(graphs.values())[-1], takes, fixed)
    rules, start = metrics.rules_for(rules, bool(may_stop)), tokens.shape[1] - real.shape[1]
    logits, chosen, facts = [], [], metrics.rows_of(inputs)
    for end in progress.track(range(start, tokens.shape[1]), "Generating"):
        new = slice(0 if end == start else end - 1, end)
        logits.append(np.array(steps(tokens[:, new], mask[:, new])))
        rows = zip(logits[-1], tokens[:, :end].tolist(), facts, strict=True)
        chosen.append([rules.scores(*row).argmax() for row in rows])
    return {"logits": np.stack(logits, axis=1), "tokens": np.array(chosen).T}
