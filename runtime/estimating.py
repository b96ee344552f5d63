"""Where a graph's time on a GPU would lie, found with none."""

from pathlib import Path

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Arrays
from enginesmith.common.graph.files import load_model
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.precision.estimate import cost_table
from enginesmith.common.runners.survey import Survey


def estimated(graph: Path, inputs: Arrays) -> list[dict[str, object]]:
    survey = Survey(prepare(load_model(graph)))
    with progress.task("Counting what each node does"):
        survey(inputs)
    return cost_table(survey)
