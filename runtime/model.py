"""A loaded file: tensors by name, checked against its contract."""

import functools
import inspect
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np

from enginesmith.common.base.arrays import TensorSpec
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.base.extras import naming_missing_libraries
from enginesmith.common.graph.contract import Contract, Range
from enginesmith.common.precision.options import export_stem
from enginesmith.runtime.gpu import dlpack
from enginesmith.runtime.kinds import Kind
from enginesmith.runtime.session import Session

_OVERSHOOT = 0.1  # Of a range. Bicubic resizing passes its ends, and every scale has more room.


class Model:
    """What `load` returns. Several threads may call it at once; on a GPU they take turns.

    Attributes:
        path: The file that runs.
        device: `cpu` or `cuda`.
        backend: What runs it, such as `ONNX Runtime` or `TensorRT`.
        notes: What its user should know, such as why a faster file was passed over.
    """

    def __init__(
        self,
        path: Path,
        session: Session,
        contract: Contract | None,
        metadata: Mapping[str, str] | None = None,
    ) -> None:
        self.path, self.device, self.backend = path, session.device, session.backend
        self.notes: Sequence[str] = list(session.notes)
        self.metadata = dict(metadata or {})
        self.contract = contract or Contract({})
        self.holds_to_ranges = True  # A gate's own samples may lie outside them.
        self.kinds: Sequence[Kind] = ()  # Those that it may be
        # What its side files' names begin with. A report says; a lone file has only its own name.
        self.stems = [path.with_name(stem) for stem in (path.stem, export_stem(path.stem))]
        self._session: Session | None = session
        self._is_described = contract is not None
        self._sums = self.contract.sums()
        self._name, self._earlier = "", dict[str, Model]()
        # Other people's graphs give unlike axes one name. TensorRT takes them at their word.
        places = self.contract.places()
        self._places = {a: places[a] for a in (places if session.tensorrt else self.contract.axes)}

    @property
    def inputs(self) -> Mapping[str, TensorSpec]:
        """Each has a `dtype`, and a `shape` in which a dynamic axis is its name or None."""
        return self.contract.inputs

    @property
    def outputs(self) -> Mapping[str, TensorSpec]:
        return self.contract.outputs

    @property
    def axes(self) -> Mapping[str, Range]:
        """The smallest, the usual and the largest size of each dynamic axis that has a range."""
        return self.contract.axes

    @property
    def graphs(self) -> Mapping[str, "Model"]:
        """Those of a report that has several, by name. This model is the last of them."""
        return {**self._earlier, self._name: self} if self._name else {}

    def after(self, earlier: Mapping[str, "Model"], name: str) -> "Model":
        """Makes this model the last graph of a set, under `name`."""
        self._earlier, self._name = dict(earlier), name
        self.notes = [*(note for model in earlier.values() for note in model.notes), *self.notes]
        return self

    @property
    def session(self) -> Session:
        if self._session is None:
            raise StageError(f"The model {self.path.name} has been closed.")
        return self._session

    def __call__(self, inputs: Mapping[str, Any] | None = None, /, **named: Any) -> dict[str, Any]:
        """The outputs by name, for inputs by keyword or in a dict.

        An input is a NumPy array, or any tensor that supports DLPack. The outputs are NumPy
        arrays, or `GpuTensor` if an input was on the GPU. Later calls do not change them.

        Raises:
            InputError: A name, type, shape or size is not the contract's. The model stays usable.
        """
        if inputs is not None and not isinstance(inputs, Mapping):
            raise InputError(f"Give the inputs by name: {', '.join(self.inputs)}.")
        return dict(self.session(self.checked({**(inputs or {}), **named})))

    def predict(self, *inputs: Any, **options: Any) -> dict[str, Any]:
        """From photos, text or sound to the task's result, as `enginesmith run` gives it.

        docs/deploy.md has each model's arguments.
        """
        with naming_missing_libraries():
            try:
                inspect.signature(self._predictor).bind(*inputs, **options)
            except TypeError as error:
                takes = ", ".join(inspect.signature(self._predictor).parameters)
                raise InputError(f"This model's predict takes {takes}: {error}.") from error
            return self._predictor(*inputs, **options)

    def close(self) -> None:
        """Frees its memory now. Dropping the model does so too."""
        self._session = None
        for model in self._earlier.values():
            model.close()

    def __enter__(self) -> "Model":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        own = f"{self.path.name} on {self.device}, in {self.backend}"
        return "; ".join([*map(repr, self._earlier.values()), own])

    def beside(self, ending: str) -> Path | None:
        """The file that the export wrote with this one, such as `STEM_config.json`."""
        return next(filter(Path.is_file, (Path(f"{stem}{ending}") for stem in self.stems)), None)

    def side_file(self, ending: str) -> Path:
        if found := self.beside(ending):
            return found
        name = self.stems[-1].name + ending
        raise InputError(f"{self.path} needs {name} beside it, which the export wrote with it.")

    def with_own_floats(self, inputs: Mapping[str, np.ndarray]) -> dict[str, Any]:
        """A call whose floats may have another width than the file takes."""
        wanted = {name: spec.dtype for name, spec in self.inputs.items()}
        return self({n: a.astype(wanted.get(n, a.dtype), copy=False) for n, a in inputs.items()})

    def checked(self, given: Mapping[str, Any]) -> dict[str, Any]:
        if self._is_described and given.keys() != self.inputs.keys():
            strange, missing = given.keys() - self.inputs.keys(), self.inputs.keys() - given.keys()
            what = f"has no input {min(strange)!r}" if strange else f"needs {min(missing)!r}"
            raise InputError(f"{self.path.name} {what}. Its inputs are {', '.join(self.inputs)}.")
        tensors = {n: dlpack.taken(n, value, self.session.stream) for n, value in given.items()}
        for name, spec in self.inputs.items():
            tensor: Any = tensors[name]
            is_text = isinstance(tensor, np.ndarray) and tensor.dtype.kind == "U"
            if is_text and spec.dtype.kind == "O":
                tensor = tensors[name] = tensor.astype(object)
            if tensor.dtype != spec.dtype or not spec.admits(tensor.shape):
                found = TensorSpec(tensor.dtype, tensor.shape)
                pixels = self.contract.pixels.get(name)
                takes = f"{pixels} frames, {spec}" if pixels else spec
                raise InputError(
                    f"The input {name!r} is {found}, and {self.path.name} takes {takes}."
                )
        for axis, places in self._places.items():
            self._check_axis(axis, {f"{n!r}": tensors[n].shape[index] for n, index in places})
        for name, ends in self.contract.values.items() if self.holds_to_ranges else ():
            self._check_values(name, tensors[name], *ends)
        sizes = self.contract.sizes_in(tensors) if self._sums else {}
        for axis, parts in self._sums.items():
            if sizes[axis] != (total := sum(sizes[part] for part in parts)):
                raise InputError(f"The axis {axis} has to be {total}, and is {sizes[axis]}.")
        return tensors

    def _check_axis(self, axis: str, sizes: Mapping[str, int]) -> None:
        name, size = next(iter(sizes.items()))
        if len(set(sizes.values())) > 1:
            each = ", ".join(f"{n} in {where}" for where, n in sizes.items())
            raise InputError(f"The axis {axis} has to have one size, and has {each}.")
        if self.holds_to_ranges and axis in self.axes and size not in self.contract.sizes_of(axis):
            raise InputError(
                f"The input {name} has {axis} {size}, and {self.path.name} is verified for "
                f"{self.contract.spelled(axis)}."
            )

    def _check_values(self, name: str, tensor: Any, low: float, high: float) -> None:
        """A tensor on the GPU is not read."""
        if isinstance(tensor, np.ndarray) and tensor.size:
            least, most, slack = float(tensor.min()), float(tensor.max()), _OVERSHOOT * (high - low)
            if -math.inf < least < low - slack or high + slack < most < math.inf:
                raise InputError(
                    f"The input {name!r} goes from {least:.4g} to {most:.4g}, and {self.path.name} "
                    f"is calibrated for {low:.4g} to {high:.4g}. It would clip the rest. Check the "
                    "preprocessing, or quantise with samples that reach so far."
                )

    @property
    def kind(self) -> Kind | None:
        return next((kind for kind in self.kinds if kind.recognises(self)), None)

    @functools.cached_property
    def _predictor(self) -> Callable[..., dict[str, Any]]:
        if not (kind := self.kind):
            raise InputError(
                f"{self.path.name} is none of the models whose preprocessing is known. Call it "
                f"with its tensors: {', '.join(self.inputs)}."
            )
        return kind.predictor(cast(Model, weakref.proxy(self)))
