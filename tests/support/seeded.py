"""The seeded weights that the reference outputs in `data/` were computed with."""

import json
import zlib
from pathlib import Path

import numpy as np

DATA = Path(__file__).parents[1] / "data"


class Manifest:
    """Each tensor is uniform noise, seeded by its name, or is listed in full."""

    def __init__(self, folder: Path) -> None:
        self.entries = json.loads((folder / "manifest.json").read_bytes())

    def tensor(self, name: str) -> np.ndarray:
        entry = self.entries[name]
        if "values" in entry:
            return np.array(entry["values"], entry["dtype"]).reshape(entry["shape"])
        noise = np.random.RandomState(zlib.crc32(entry.get("same_as", name).encode()))
        return np.asarray(
            noise.uniform(entry["low"], entry["high"], entry["shape"]), entry["dtype"]
        )
