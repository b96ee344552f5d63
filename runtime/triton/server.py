"""The model that Triton's Python back end runs. Only that back end can import this file.

It is an application of the public API. Bundles import it by this name.
"""

import contextlib
import ctypes
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as triton

import enginesmith
from enginesmith.common.base.arrays import Arrays
from enginesmith.common.base.errors import EnginesmithError


class TritonPythonModel:
    def initialize(self, arguments: dict[str, str]) -> None:
        config = json.loads(arguments["model_config"])
        given = {key: value["string_value"] for key, value in config.get("parameters", {}).items()}
        folder = Path(arguments["model_repository"], arguments["model_version"])
        (report,) = folder.glob("*.report.json")
        self._model = enginesmith.load(report, given.get("device"))
        self._max_batch = config["max_batch_size"]
        for line in (*self._model.notes, f"Serving {self._model}."):
            triton.Logger.log_info(line)

    def execute(self, requests: Sequence[Any]) -> list[Any]:
        feeds = [{tensor.name(): _array(tensor) for tensor in r.inputs()} for r in requests]
        if len(feeds) > 1 and self._max_batch:
            with contextlib.suppress(EnginesmithError, ValueError):  # Each then gets its own error.
                return list(map(_response, self._together(feeds)))
        return [self._alone(feed) for feed in feeds]

    def finalize(self) -> None:
        self._model.close()

    def _together(self, feeds: Sequence[Arrays]) -> list[Arrays]:
        outputs = self._model({name: np.concatenate([f[name] for f in feeds]) for name in feeds[0]})
        ends = np.cumsum([len(next(iter(feed.values()))) for feed in feeds])[:-1]
        parts = {name: np.split(array, ends) for name, array in outputs.items()}
        return [{name: parts[name][index] for name in parts} for index in range(len(feeds))]

    def _alone(self, feed: Arrays) -> Any:
        try:
            scalars = (name for name, spec in self._model.inputs.items() if spec.shape == ())
            return _response(self._model({**feed, **{name: feed[name][0] for name in scalars}}))
        except EnginesmithError as error:
            return triton.InferenceResponse(output_tensors=[], error=triton.TritonError(str(error)))


def _array(tensor: Any) -> np.ndarray:
    """By DLPack, since the back end's own conversions fail under NumPy 2."""
    return np.from_dlpack(tensor)


def _response(outputs: Arrays) -> Any:
    tensors = [triton.Tensor.from_dlpack(name, _capsule(array)) for name, array in outputs.items()]
    return triton.InferenceResponse(tensors)


def _capsule(array: np.ndarray) -> object:
    """Triton frees the tensor itself, and marks the capsule so that NumPy would log an error."""
    capsule = np.require(np.atleast_1d(array), requirements=["C", "W"]).__dlpack__()
    ctypes.pythonapi.PyCapsule_SetDestructor(ctypes.py_object(capsule), None)
    return capsule
