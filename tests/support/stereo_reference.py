"""Fills a zeroed reference checkpoint with its seeded weights; see data/README.md."""

import io
import json
import lzma
import zipfile
from collections.abc import Callable
from pathlib import Path

from enginesmith.tests.support import seeded

DATA = seeded.DATA / "stereo"


def write_checkpoint(name: str, path: Path, edit: Callable[[bytes], bytes] = bytes) -> Path:
    """`edit` may change the pickle."""
    manifest = seeded.Manifest(DATA / name)
    records = json.loads((DATA / name / "records.json").read_bytes())
    tensors = {record: tensor for tensor, record in records.items()}
    skeleton = io.BytesIO(lzma.decompress((DATA / name / "skeleton.pth.xz").read_bytes()))
    with zipfile.ZipFile(skeleton) as source, zipfile.ZipFile(path, "w") as target:
        for member in source.namelist():
            if tensor := tensors.get(member.partition("/")[2]):
                content = manifest.tensor(tensor).tobytes()
            else:
                content = source.read(member)
            target.writestr(member, edit(content) if member.endswith("data.pkl") else content)
    return path
