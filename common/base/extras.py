"""The line that adds a library which an installation lacks."""

import contextlib
import importlib.util
from collections.abc import Iterator

from enginesmith.common.base.errors import StageError

# What running a model other than stereo may need beyond the light installation
_PACKAGES = {"cv2": "opencv-python-headless", "pypdfium2": "pypdfium2", "yaml": "pyyaml"}
_PACKAGES |= {"transformers": "transformers", "huggingface_hub": "transformers"}
_PACKAGES |= {"pycocotools": "pycocotools"}


def install_line(extra: str) -> str:
    """The project is on no index, so it is named by its folder."""
    return f'`pip install ".[{extra}]"` in a checkout of enginesmith'


def require_extra(extra: str, module: str, under_bazel: str) -> None:
    if not importlib.util.find_spec(module):
        raise StageError(
            f"This needs {module}, which is not installed: run {install_line(extra)}. "
            f"Under Bazel, {under_bazel}."
        )


@contextlib.contextmanager
def naming_missing_libraries() -> Iterator[None]:
    """For the light installation, which has only what running and checking a file takes."""
    try:
        yield
    except ModuleNotFoundError as error:
        module = (error.name or "").partition(".")[0]
        if module in ("", "enginesmith"):
            raise
        alone = f"Run `pip install {_PACKAGES[module]}`" if module in _PACKAGES else ""
        whole = "`pip install .` in a checkout of enginesmith, with Python 3.11 or newer"
        remedy = f"{alone}, or for every command {whole}" if alone else f"Run {whole}"
        raise StageError(f"This needs {module}, which is not installed. {remedy}.") from error
