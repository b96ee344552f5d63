"""Tells which of the known models a file is, and finds the files that were written beside it."""

from collections.abc import Mapping
from pathlib import Path

from enginesmith.common.base.errors import InputError
from enginesmith.common.graph.contract import Contract
from enginesmith.common.precision.options import export_stem

IMX_KEY = "enginesmith.imx"
_BY_TENSORS = {
    "stereo": {"left_image", "right_image", "disparity"},
    "sharp": {"image", "disparity_factor", "mean_vectors_3d_positions"},
    "doclayout": {"pixel_values", "order_logits"},
}


def kind_of(path: Path, contract: Contract, metadata: Mapping[str, str]) -> str | None:
    """Its folder under `models`."""
    if IMX_KEY in metadata:
        return "imx"
    if beside(path, "_task.json"):
        return "hf"
    names = {*contract.inputs, *contract.outputs}
    return next((kind for kind, tensors in _BY_TENSORS.items() if tensors <= names), None)


def beside(path: Path, ending: str) -> Path | None:
    """The file that the export wrote with `path`, such as `STEM_config.json`."""
    stems = path.stem, export_stem(path.stem)
    return next(filter(Path.is_file, (path.with_name(stem + ending) for stem in stems)), None)


def side_file(path: Path, ending: str) -> Path:
    if found := beside(path, ending):
        return found
    name = export_stem(path.stem) + ending
    raise InputError(f"{path} needs {name} beside it, which the export wrote with it.")
