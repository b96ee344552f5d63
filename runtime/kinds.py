"""What a built-in model adds to a loaded file. The models are given to `runtime` from above."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from enginesmith.common.base.arrays import Arrays, Runner
from enginesmith.common.gates.metrics import Metric
from enginesmith.runtime.verification.vectors import Strictness

if TYPE_CHECKING:
    from enginesmith.common.evaluation.accuracy import Accuracy, Data
    from enginesmith.runtime.model import Model

IMX_KEY = "enginesmith.imx"  # In the metadata of a graph for Sony's chip
Settings = Mapping[str, Any]  # What an export stored for the functions below
ChainRun = Callable[[Mapping[str, Runner], Arrays], Arrays]


@dataclass(frozen=True)
class Kind:
    """Each function imports its own libraries, so that a model needs no other model's."""

    name: str
    recognises: Callable[["Model"], bool]  # A file whose report, if any, names no kind
    predictor: Callable[["Model"], Callable[..., dict[str, Any]]]
    metrics: Callable[[Settings, Strictness], Sequence[Metric]] = lambda *_: ()
    chain: Callable[[Settings, Strictness], tuple[ChainRun, Sequence[Metric]]] | None = None
    simulation: Callable[[Path], Runner] | None = None  # Of a graph for the IMX500
    accuracy: Callable[["Model", "Data"], "Accuracy"] | None = None


def kind_named(name: str, kinds: Sequence[Kind]) -> Kind | None:
    return next((kind for kind in kinds if kind.name == name), None)


def with_tensors(*names: str) -> Callable[["Model"], bool]:
    return lambda model: {*model.inputs, *model.outputs} >= set(names)
