"""What `load` and `check` need to know of a model for the IMX500."""

from pathlib import Path

from enginesmith.common.base.arrays import Runner
from enginesmith.common.vision.predictor import Predictor
from enginesmith.models.imx.card import INPUT, read_card
from enginesmith.runtime.kinds import IMX_KEY, Kind
from enginesmith.runtime.model import Model


def _predictor(model: Model) -> Predictor:
    card = read_card(model.metadata, model.path)
    return Predictor(card.vision, lambda image: card.each_image(model, {INPUT: image}))


def _simulation(path: Path) -> Runner:
    from enginesmith.models.imx.simulation import Simulation

    return Simulation(path)


KIND = Kind("imx", lambda model: IMX_KEY in model.metadata, _predictor, simulation=_simulation)
