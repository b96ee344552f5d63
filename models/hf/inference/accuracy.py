"""A vision model's accuracy on labels, through its own processor."""

import numpy as np
from PIL import Image

from enginesmith.common.base.errors import InputError
from enginesmith.common.evaluation.accuracy import Accuracy, Data
from enginesmith.common.evaluation.tasks import LEAST_SCORE, accuracy_of
from enginesmith.common.vision.results import Result
from enginesmith.common.vision.suppression import Suppression
from enginesmith.common.vision.tasks import Classification, Detection, Segmentation
from enginesmith.models.hf import detection
from enginesmith.models.hf.generation.writer import GenerationOptions
from enginesmith.models.hf.inference.predict import Predictor
from enginesmith.runtime.model import Model

_TASKS = {
    "image-classification": Classification,
    "object-detection": Detection,
    "image-segmentation": Segmentation,
}


def hf_accuracy(model: Model, data: Data) -> Accuracy:
    predictor = Predictor(model)
    if predictor.task.name not in _TASKS:
        raise InputError(
            f"Accuracy is measured for {', '.join(_TASKS)}, not {predictor.task.name}."
        )
    task = _TASKS[predictor.task.name](predictor.facts.labels)

    def find(rgb: np.ndarray) -> Result:
        job = predictor.job(Image.fromarray(rgb), False, GenerationOptions())
        outputs, (height, width) = job.run(job.features), rgb.shape[:2]
        logits = {"logits": outputs["logits"]}
        if isinstance(task, Classification):
            return task.chances(logits)[0]
        if isinstance(task, Segmentation):
            return task.classes(logits, np.array([0, 0, width, height]), height, width)
        found = next(detection.queries(outputs, len(task.labels), height, width))
        # As in transformers, a query has one class where they compete, and otherwise any.
        if outputs["logits"].shape[2] <= len(task.labels):
            found = found.for_each_class(LEAST_SCORE)
        return found.scoring(LEAST_SCORE)[: Suppression.max_det]

    return accuracy_of(task, find, data)
