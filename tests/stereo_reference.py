"""Fills a zeroed reference checkpoint with its seeded weights; see data/README.md."""

import io
import json
import lzma
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

DATA = Path(__file__).parent / "data" / "stereo"


def write_checkpoint(name: str, path: Path, edit: Callable[[bytes], bytes] = bytes) -> Path:
    """`edit` may change the pickle."""
    manifest, records = (
        json.loads((DATA / name / f).read_bytes()) for f in ("manifest.json", "records.json")
    )
    tensors = {record: tensor for tensor, record in records.items()}
    skeleton = io.BytesIO(lzma.decompress((DATA / name / "skeleton.pth.xz").read_bytes()))
    with zipfile.ZipFile(skeleton) as source, zipfile.ZipFile(path, "w") as target:
        for member in source.namelist():
            if tensor := tensors.get(member.partition("/")[2]):
                content = _seeded(tensor, manifest[tensor]).tobytes()
            else:
                content = source.read(member)
            target.writestr(member, edit(content) if member.endswith("data.pkl") else content)
    return path


def _seeded(name: str, entry: dict[str, Any]) -> np.ndarray:
    if "values" in entry:
        return np.array(entry["values"], entry["dtype"])
    noise = np.random.RandomState(zlib.crc32(entry.get("same_as", name).encode()))
    return np.asarray(noise.uniform(entry["low"], entry["high"], entry["shape"]), entry["dtype"])
