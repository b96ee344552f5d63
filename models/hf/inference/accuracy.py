"""A vision model's accuracy on labels, through its own processor."""

import numpy as np
from PIL import Image

from enginesmith.common.base.errors import InputError
from enginesmith.common.evaluation.accuracy import Accuracy, Data
from enginesmith.common.evaluation.tasks import LEAST_SCORE, accuracy_of
from enginesmith.common.gates import detections
from enginesmith.common.vision.objects import Objects
from enginesmith.common.vision.results import Result
from enginesmith.common.vision.suppression import Suppression
from enginesmith.common.vision.tasks import Classification, Detection, Segmentation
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
        job, (height, width) = (
            predictor.job(Image.fromarray(rgb), False, GenerationOptions()),
            rgb.shape[:2],
        )
        outputs = job.run(job.features)
        logits = outputs["logits"]
        if isinstance(task, Classification):
            return task.chances({"logits": logits[None]})[0]
        if isinstance(task, Segmentation):
            return task.classes(
                {"logits": logits[None]}, np.array([0, 0, width, height]), height, width
            )
        background = logits.shape[1] > len(task.labels)
        found = detections.decode(logits, outputs["pred_boxes"], height, width, background)
        # As in transformers, a query has one class where they compete, and otherwise any.
        counts = found.chances == found.scores[:, None] if background else True
        rows, labels = np.nonzero(counts & (found.chances > LEAST_SCORE))
        scores = found.chances[rows, labels]
        return Objects(found.boxes[rows], scores, labels)[
            np.argsort(-scores)[: Suppression.max_det]
        ]

    return accuracy_of(task, find, data)
