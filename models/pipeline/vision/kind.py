"""What `load`, `check` and `eval` need to know of a model whose export has left a card."""

from collections.abc import Sequence
from pathlib import Path

from enginesmith.common.evaluation.accuracy import Accuracy, Data
from enginesmith.common.gates.metrics import Metric
from enginesmith.common.inputs.json_file import read_json_object
from enginesmith.common.vision.card import ENDING, Card
from enginesmith.common.vision.predictor import Predictor
from enginesmith.models.pipeline.artifact import run_one
from enginesmith.runtime.kinds import Kind, Settings
from enginesmith.runtime.model import Model
from enginesmith.runtime.verification.vectors import Strictness


def vision_kind(name: str) -> Kind:
    return Kind(
        name, lambda model: bool(model.beside(ENDING)), predictor, _metrics, accuracy=accuracy
    )


def predictor(model: Model, card: Card | None = None) -> Predictor:
    """By default with the card that lies beside the model."""
    if card is None:
        card = Card.from_stored(read_json_object(file := model.side_file(ENDING)), file)
    return Predictor(card, lambda image: run_one(model, dict.fromkeys(model.inputs, image)))


def accuracy(model: Model, data: Data) -> Accuracy:
    from enginesmith.common.evaluation.tasks import predictor_accuracy

    return predictor_accuracy(predictor(model), data)


def _metrics(settings: Settings, strictness: Strictness) -> Sequence[Metric]:
    return Card.from_stored(settings, Path("the test vectors")).metrics(strictness)
