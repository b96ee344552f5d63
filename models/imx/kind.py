"""What `load` and `check` need to know of a model for the IMX500."""

from pathlib import Path
from typing import Any

from enginesmith.common.base.arrays import Runner
from enginesmith.runtime.kinds import IMX_KEY, Kind
from enginesmith.runtime.model import Model


def _predictor(model: Model) -> Any:
    from enginesmith.models.imx.predict import Predictor

    return Predictor(model)


def _simulation(path: Path) -> Runner:
    from enginesmith.models.imx.simulation import Simulation

    return Simulation(path)


KIND = Kind("imx", lambda model: IMX_KEY in model.metadata, _predictor, simulation=_simulation)
