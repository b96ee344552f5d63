"""Chooses the measure of accuracy for a task."""

import contextlib
from pathlib import Path

from enginesmith.common.base import progress
from enginesmith.common.base.errors import InputError
from enginesmith.common.evaluation.accuracy import SPLITS, Accuracy, Data, Finder, split_of
from enginesmith.common.evaluation.classification import classification_accuracy
from enginesmith.common.evaluation.segmentation import segmentation_accuracy
from enginesmith.common.inputs.yolo.dataset import Dataset
from enginesmith.common.vision.predictor import Predictor
from enginesmith.common.vision.tasks import Classification, Detection, Segmentation, Task

LEAST_SCORE = 0.001  # Of a detection that counts, as in Ultralytics' `val`


def accuracy_of(task: Task | None, find: Finder, data: Data) -> Accuracy:
    """A detector's `find` gives its objects down to `LEAST_SCORE`."""
    if isinstance(task, Detection):
        from enginesmith.common.evaluation.detection import detection_accuracy

        return detection_accuracy(find, task.labels, data)
    if isinstance(task, Classification):
        return classification_accuracy(find, task.labels, data.path)
    if isinstance(task, Segmentation):
        return segmentation_accuracy(find, len(task.labels), data.path)
    raise InputError("Accuracy is measured for classification, detection, segmentation and stereo.")


def predictor_accuracy(predictor: Predictor, data: Data) -> Accuracy:
    task = predictor.card.task
    if isinstance(task, Detection) and task.suppression and task.suppression.conf > LEAST_SCORE:
        progress.note(
            f"It reports only scores over {task.suppression.conf:g}, which lowers its mAP."
        )
    least = LEAST_SCORE if isinstance(task, Detection) else None
    return accuracy_of(task, lambda rgb: predictor.result(rgb, least, for_map=True), data)


def training_photos(data: Path) -> list[Path]:
    """Those that `eval` does not judge on, if the dataset has any."""
    if data.suffix.lower() in (".yaml", ".yml"):
        dataset = Dataset(data)
        with contextlib.suppress(InputError):  # Often only the others are at hand.
            return dataset.images(["train"])
        found = dataset.images()
    elif not data.is_dir():
        raise InputError(f"{data} is no folder or YAML file, so give the samples by --images.")
    elif (top := split_of(data, ["train", *SPLITS])).name == "train":
        return [split_of(top, ["images"])]
    else:
        found = [split_of(top, ["images"])]
    progress.note(
        f"{data} has no training images, so the samples are among those that `eval` uses."
    )
    return found
