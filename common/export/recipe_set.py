"""A model that is deployed as several graphs, or as one that runs in a loop."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from enginesmith.common.base.arrays import Arrays, Runner, Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.gates.budgets import EIGHT_BIT_BUDGET, EXPORT_BUDGET, FP16_BUDGET
from enginesmith.common.gates.metrics import Metric, relative_error

_FORMATS = ("fp32", "fp16", "bf16", "int8", "fp8")  # They end a file's name, as a graph's does.


@dataclass(frozen=True)
class Chain:
    """The graphs as an application uses them. A gate judges that after each stage.

    Attributes:
        samples: Inputs of the whole.
        reference: From such inputs to the right results, both as arrays by name.
        run: Given a function for each graph and such inputs, returns the same results.
        name: Ends the names of its gates.
        compares: What is compared, for people; `{}` stands for the files.
        remarks: Sentences on what the samples cover.
        settings: For a built-in model, what it needs to make `run` and the metrics again.

    The metrics are as a recipe's, but that they are no planner's budget.
    """

    samples: Sequence[Sample]
    reference: Runner
    run: Callable[[Mapping[str, Runner], Arrays], Arrays]
    onnx_metrics: Sequence[Metric] = (relative_error(EXPORT_BUDGET, "onnx_chain_error"),)
    fp16_metrics: Sequence[Metric] = (relative_error(FP16_BUDGET, "chain_error"),)
    quantized_metrics: Sequence[Metric] = (relative_error(EIGHT_BIT_BUDGET, "chain_error"),)
    name: str = "chain"
    compares: str = "the chain of {} against its reference"
    remarks: Sequence[str] = ()
    settings: Mapping[str, Any] | None = None


@dataclass(frozen=True)
class RecipeSet:
    """Graphs that are verified and delivered together, with one report.

    Attributes:
        graphs: By name, in the order in which they run. Each is written as `STEM_NAME.onnx`. A
            lone graph may have the name "", and is then `STEM.onnx`.
        chain: How they work together.

    The others are as a recipe's. A run resumes only if every graph has an identity.
    """

    name: str
    graphs: Mapping[str, Recipe]
    chain: Chain | None = None
    origin: str = "given by the caller"
    notes: Sequence[str] = ()
    side_files: Mapping[str, bytes] = field(default_factory=dict)
    title: str = ""

    @classmethod
    def of(cls, recipe: "Recipe | RecipeSet") -> "RecipeSet":
        if isinstance(recipe, RecipeSet):
            return recipe
        return cls(recipe.name, {"": recipe}, origin=recipe.origin, title=recipe.title)

    def __post_init__(self) -> None:
        if not self.graphs or not all(isinstance(one, Recipe) for one in self.graphs.values()):
            raise InputError("A set's graphs are a dict of recipes by name, and at least one.")
        for name in self.graphs if list(self.graphs) != [""] else ():
            if not re.fullmatch("[a-z][a-z0-9]*", name) or name in _FORMATS:
                raise InputError(
                    f"A graph's name is small letters and digits, and no precision's: {name!r}."
                )
