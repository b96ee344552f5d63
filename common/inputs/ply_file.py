"""Writes the PLY files that point-cloud and splat viewers open."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

_TYPES = {"f4": "float", "i4": "int", "u4": "uint", "u1": "uchar"}


def write_elements(path: Path, elements: Mapping[str, np.ndarray]) -> None:
    """Each element is a packed, little-endian record array, with a field for each property."""
    lines = ["ply", "format binary_little_endian 1.0"]
    for name, records in elements.items():
        lines.append(f"element {name} {len(records)}")
        fields = records.dtype.names or ()
        lines += [f"property {_TYPES[records.dtype[field].str[1:]]} {field}" for field in fields]
    with path.open("wb") as file:
        file.write("\n".join([*lines, "end_header\n"]).encode())
        for records in elements.values():
            file.write(records.tobytes())
