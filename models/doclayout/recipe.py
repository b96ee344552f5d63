"""PP-DocLayoutV3 as a recipe."""

import functools
import json
from collections.abc import Iterable
from typing import Any

import onnx_ir as ir
import transformers
from PIL import Image

from enginesmith.common.base.arrays import Arrays, Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.export.recipe import Axis, Recipe
from enginesmith.common.gates.metrics import Comparison
from enginesmith.common.inputs.pretrained import lacking_error, load_config, load_weights, origin
from enginesmith.common.inputs.text_file import one_to_a_line
from enginesmith.common.runners.pytorch import PyTorch
from enginesmith.common.vision.pictures import drawings
from enginesmith.common.vision.queries import always_judged
from enginesmith.common.vision.results import Namer
from enginesmith.common.vision.tasks import Detection
from enginesmith.models.doclayout import conventions as graph
from enginesmith.models.doclayout.bundled import bundled_pages
from enginesmith.models.doclayout.kind import KIND
from enginesmith.models.doclayout.network import Deployed, Original
from enginesmith.models.doclayout.pages import Page, network_input
from enginesmith.models.doclayout.regions import drawn, queries, regions
from enginesmith.models.pipeline.built_in import judged_as

OPSET = 17
MIN_FP16_SHARE = 0.9
BATCH = Axis("batch", 1, 1, 4)
_MODEL_TYPE = "pp_doclayout_v3"
# Half precision has steps of 0.4 px at a page's edge, and a logit there magnifies them.
_BOX_ARITHMETIC = ("refine",)
# The masks are the largest tensor, and are given as float32. So they are written once.
_WRITTEN_AS_GIVEN = ("out_masks",)


def doclayout_recipe(
    source: str = graph.PUBLISHED,
    pages: Iterable[Page] | None = None,
    masks: bool = True,
    dynamic_batch: bool = True,
    dynamo: bool = False,
) -> Recipe:
    """`source` is a folder or a hub repository. With no pages, the bundled ones."""
    samples = [
        Sample(page.name, {graph.INPUT: network_input(page.pixels, graph.SIDE, graph.SIDE)[None]})
        for page in (bundled_pages() if pages is None else pages)
    ]
    config = load_config(source)
    if config.model_type != _MODEL_TYPE:
        raise InputError(
            f"{source} is a model of the type {config.model_type!r}, not PP-DocLayoutV3 "
            f"({_MODEL_TYPE!r}). `enginesmith export hf` takes other models."
        )
    detector, missing = load_weights(transformers.PPDocLayoutV3ForObjectDetection, source, config)
    if missing:
        raise lacking_error(source, missing)
    module = Deployed(detector, masks, graph.SIDE).eval()
    outputs = [graph.LOGITS, graph.BOXES, graph.ORDER, *([graph.MASKS] if masks else [])]
    run = PyTorch(module, outputs)
    at_least = always_judged(queries(run(sample.inputs), 0, 1, 1) for sample in samples)
    note = f"No page shows a region, so the {at_least} best queries are judged."
    labels = [str(name) for _, name in sorted(config.id2label.items())]
    return Recipe(
        name="doclayout",
        **judged_as(KIND, {"masks": masks, "at_least": at_least}),
        module=module,
        reference=Original(detector, masks).eval(),
        samples=samples,
        outputs=outputs,
        dynamic_axes={graph.INPUT: {0: BATCH}} if dynamic_batch else {},
        keep_fp32=(*_BOX_ARITHMETIC, *_WRITTEN_AS_GIVEN),
        min_fp16_share=MIN_FP16_SHARE,
        opset=OPSET,
        exporter="dynamo" if dynamo else "torchscript",
        origin=origin(source, config),
        notes=[note] if at_least else [],
        pictures=functools.partial(_pictures, Detection(labels).label),
        side_files={graph.LABELS_ENDING: one_to_a_line(labels)},
        metadata={graph.LABELS_KEY: json.dumps(labels)},
        annotate=functools.partial(_declare_shapes, config=config),
    )


def _pictures(name: Namer, c: Comparison) -> dict[str, Image.Image]:
    pixels = 255 * c.inputs[graph.INPUT][0].transpose(1, 2, 0)

    def draw(outputs: Arrays) -> Image.Image:
        return drawn(pixels, regions(outputs, pixels, graph.SCORE_THRESHOLD), name)

    return drawings(c, draw, "regions")


def _declare_shapes(model: ir.Model, config: Any) -> None:
    """The exporters lose track of sizes that consumers of the file read."""
    count, cells = config.num_queries, graph.SIDE // 4
    sides = {graph.LOGITS: [config.num_labels], graph.BOXES: [4], graph.ORDER: [count]}
    sides[graph.MASKS] = [cells, cells]
    batch = (model.graph.inputs[0].shape or [None])[0]
    for value in model.graph.outputs:
        value.shape = ir.Shape([batch, count, *sides[str(value.name)]])
