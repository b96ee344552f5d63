"""What the best plan of each FP16 share does on a photo where DETR magnifies rounding."""

import collections
from collections.abc import Iterator

import numpy as np

from enginesmith.common.base.arrays import Arrays, Sample
from enginesmith.common.export.tracing.onnx_export import export_graph
from enginesmith.common.gates.gate import record
from enginesmith.common.gates.metrics import worst_output
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.planning.scores import Scores
from enginesmith.common.planning.sites import Sites
from enginesmith.common.planning.solver import Term, solve
from enginesmith.common.precision.convert import convert
from enginesmith.common.precision.formats import FP16, FP32
from enginesmith.common.precision.propagation import Propagation
from enginesmith.common.runners.choose import runner_for
from enginesmith.common.runners.survey import Survey
from enginesmith.models.hf.inputs import Sources
from enginesmith.models.hf.recipe import hf_recipe
from enginesmith.models.hf.settings import HfSettings
from enginesmith.tools.benchmarks.measuring import Row, show

_SHARES, _BUDGET = (0.96, 0.8, 0.5, 0.2), 0.01
# A bundled photo, its side, the passes that score the sites, and the copies that try a plan
_STUDIES = (("rocket", 384, 8, 16), ("coffee", 800, 3, 8))


def _copy(inputs: Arrays, seed: int) -> Sample:
    pixels = inputs["pixel_values"]
    noise = 2 * np.random.default_rng(seed).random(pixels.shape, np.float32) - 1
    return Sample(str(seed), {**inputs, "pixel_values": pixels * (1 + FP16.step / 2 * noise)})


def _study(photo: str, side: int, passes: int, copies: int) -> Iterator[Row]:
    settings = HfSettings("facebook/detr-resnet-50", sizes={"height": side, "width": side})
    recipe = hf_recipe(settings, Sources())
    sample = next(sample for sample in recipe.samples if sample.name == photo)
    survey = Survey(model := prepare(export_graph(recipe, recipe.outputs).model))
    (case,) = record(survey, [sample], "")
    cases = record(survey.interpreter, [_copy(sample.inputs, n) for n in range(copies)], "")
    sites, scores = Sites(Propagation(model, FP16), survey, {}), Scores()
    for _ in range(passes):
        scores.measure(survey.interpreter, sites, case)
    wide = [Term(survey.share(site), [[(site, [FP32])]]) for site in sites.options]
    metrics = {metric.name: metric for metric in recipe.fp16_metrics}
    for share in _SHARES:
        formats = solve(sites.options, scores.terms(sites), [(wide, 1 - share)])
        assert formats is not None
        run = runner_for(convert(model, sites.plan(formats, collections.defaultdict(str))))
        found = [each.compared(run) for each in cases]
        errors = np.array(list(map(worst_output, found)))
        objects, faint = (
            np.array([not metrics[name].measure(c) > metrics[name].limit for c in found])
            for name in ("boxes_changed", "faint_changed")
        )
        yield {
            "photo": f"{photo}, {copies} copies",
            "FP16 share": f"{share:.0%}",
            f"within {_BUDGET}": (errors <= _BUDGET).sum(),
            "median error": f"{np.median(errors):.2g}",
            "no object changes": objects.sum(),
            "nor a faint one": (objects & faint).sum(),
        }


if __name__ == "__main__":
    show(row for study in _STUDIES for row in _study(*study))
