"""Imports Ultralytics (AGPL-3.0) with its analytics, update checks and installer off."""

import contextlib
import importlib
import os
import tempfile
from types import ModuleType

from PIL import Image

from enginesmith.common.base.extras import require_extra

_SETTINGS = {
    "YOLO_OFFLINE": "1",  # Analytics, error reports and update checks all ask this first.
    "YOLO_AUTOINSTALL": "0",
    "ULTRALYTICS_SKIP_REQUIREMENTS_CHECKS": "1",
    "YOLO_VERBOSE": "0",
}


def import_ultralytics(module: str) -> ModuleType:
    """It reads these once, on its first import. The user's own settings file is left alone."""
    require_extra(
        "yolo",
        "ultralytics",
        "use //models/yolo:export, or //models/imx:export without --config=no-agpl",
    )
    os.environ.update(_SETTINGS)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as undo:
        # It would also hold every later process to one thread.
        for name, value in (("YOLO_CONFIG_DIR", folder), ("OMP_NUM_THREADS", os.cpu_count())):
            if name not in os.environ:
                os.environ[name] = str(value)
                undo.callback(os.environ.pop, name)
        # And it replaces Pillow's `open` with one that wants another package for a damaged file.
        undo.callback(setattr, Image, "open", Image.open)
        return importlib.import_module(module)
