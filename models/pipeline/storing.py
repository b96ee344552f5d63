"""Stores a run's test vectors with its set, so that another machine can verify its files."""

import contextlib
import fnmatch
import math
from collections.abc import Mapping, Sequence

from enginesmith.common.base.arrays import Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.delivery.delivery import Delivery
from enginesmith.common.export.recipe_set import Chain
from enginesmith.common.gates.metrics import Metric
from enginesmith.common.report.report import Report
from enginesmith.runtime.verification import vectors
from enginesmith.runtime.verification.recording import MOST_BYTES, Recorder, Subject
from enginesmith.runtime.verification.vectors import (
    StoredMetric,
    Suite,
    Vector,
    VectorWriter,
    packed_size,
)

_USUAL_COUNT = 8
_ALL, _NONE = ("all",), ("none",)

# A chain, and its metrics for FP32 and for the narrow files
JudgedChain = tuple[Chain, Sequence[Metric], Sequence[Metric]]


def require_matches(patterns: Sequence[str], names: Sequence[str]) -> None:
    for pattern in patterns if tuple(patterns) not in (_ALL, _NONE) else ():
        if not any(_matches(name, pattern) for name in names):
            some = ", ".join(map(repr, names[:4]))
            raise InputError(
                f"--vectors {pattern!r} matches no sample. Give all, none, or globs of their "
                f"names, such as {some}."
            )


def store_vectors(
    delivery: Delivery,
    graphs: Mapping[str, tuple[Subject, Sequence[Sample]]],
    patterns: Sequence[str],
    chain: JudgedChain | None = None,
) -> None:
    """With no `patterns`, the first samples go in, as far as they fit."""
    recorders = {name: Recorder(subject) for name, (subject, _) in graphs.items()}
    graphs = {name: each for name, each in graphs.items() if not recorders[name].is_random}
    chosen = {name: _chosen(samples, patterns) for name, (_, samples) in graphs.items()}
    roles = ["vectors", "samples"] if any(chosen.values()) else ["vectors"] if graphs else []
    with contextlib.ExitStack() as stack:
        writers: dict[str, VectorWriter] = {}
        for role in roles:
            delivery.declare(vectors.ENDINGS[role], role)
            writers[role] = stack.enter_context(
                vectors.writing(delivery.path(vectors.ENDINGS[role]))
            )
        for name, (_, samples) in graphs.items():
            recorder = recorders.pop(name)
            spare = recorder.made_up(writers["vectors"], bool(chosen[name]))
            writers["vectors"].index.graphs[name] = spare
            if some := chosen[name]:
                tried = _probes_tried(delivery.report_of(name)), len(some) == len(samples)
                room = math.inf if patterns else MOST_BYTES / len(graphs)
                suite = recorder.of_samples(writers["samples"], some, tried, room)
                writers["samples"].index.graphs[name] = suite
        if chain and chain[0].settings and "samples" in writers:
            suite = _of_chain(writers["samples"], chain, patterns)
            suite.strictness = next(iter(graphs.values()))[0].strictness
            writers["samples"].index.chain = suite if suite.vectors else None


def _chosen(samples: Sequence[Sample], patterns: Sequence[str]) -> Sequence[Sample]:
    if not patterns or tuple(patterns) == _ALL:
        return samples if patterns else samples[:_USUAL_COUNT]
    wanted = () if tuple(patterns) == _NONE else patterns
    return [sample for sample in samples if any(_matches(sample.name, p) for p in wanted)]


def _matches(name: str, pattern: str) -> bool:
    whole_or_file = name, name.rpartition("/")[2]
    return any(text == pattern or fnmatch.fnmatchcase(text, pattern) for text in whole_or_file)


def _probes_tried(report: Report) -> list[str]:
    return [probe for gate in report.gates if gate.evidence for probe in gate.evidence.probes]


def _of_chain(writer: VectorWriter, judged: JudgedChain, patterns: Sequence[str]) -> Suite:
    """The smallest case goes in whatever its size."""
    chain, *metrics = judged
    exact, rounded = ([StoredMetric(m.name, m.limit, "kind") for m in some] for some in metrics)
    settings = {**(chain.settings or {}), "name": chain.name, "compares": chain.compares}
    suite, left = Suite([], exact, rounded, settings=settings), math.inf if patterns else MOST_BYTES
    results = {
        sample: chain.reference(sample.inputs) for sample in _chosen(chain.samples, patterns)
    }
    sizes = {sample: packed_size([sample.inputs, results[sample]]) for sample in results}
    for sample in sorted(sizes, key=sizes.__getitem__):
        if (left := left - sizes[sample]) < 0 and suite.vectors:
            suite.not_stored.append(f"{sample.name} (too large)")
        else:
            stored = writer.put(sample.inputs), writer.put(results[sample])
            suite.vectors.append(Vector(sample.name, "sample", *stored))
    return suite
