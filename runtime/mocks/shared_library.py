"""Loads a shared library whose functions are Python's, with no compiler."""

import ctypes
import struct
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

# The records of 64-bit ELF
_HEADER, _SEGMENT = struct.Struct("<16sHHIQQQIHHHHHH"), struct.Struct("<IIQQQQQQ")
_SYMBOL, _ENTRY = struct.Struct("<IBBHQQ"), struct.Struct("<qQ")
_GLOBAL_FUNCTION, _ABSOLUTE = 0x12, 0xFFF1
_LOAD, _DYNAMIC, _STACK = 1, 2, 0x6474E551
_TAGS = {"hash": 4, "strings": 5, "symbols": 6, "strings size": 10, "symbol size": 11, "name": 14}


def load_library(name: str, addresses: Mapping[str, int]) -> None:
    """From then on the process has a library of this soname, whose symbols are these addresses."""
    strings, symbols = b"\0" + name.encode() + b"\0", bytes(_SYMBOL.size)
    for symbol, address in addresses.items():
        symbols += _SYMBOL.pack(len(strings), _GLOBAL_FUNCTION, 0, _ABSOLUTE, address, 0)
        strings += symbol.encode() + b"\0"
    count = len(addresses)  # One bucket, whose chain goes from the last symbol to the first
    table = struct.pack(f"<{count + 4}I", 1, count + 1, count, 0, *range(count))
    start, size = _HEADER.size + 3 * _SEGMENT.size, (len(_TAGS) + 1) * _ENTRY.size
    values = {"symbols": start + size, "hash": start + size + len(symbols), "name": 1}
    values |= {"strings": values["hash"] + len(table), "strings size": len(strings)}
    values["symbol size"] = _SYMBOL.size
    entries = b"".join(_ENTRY.pack(_TAGS[key], value) for key, value in values.items())
    body = entries + bytes(_ENTRY.size) + symbols + table + strings
    with Path(sys.executable).open("rb") as python:
        machine = _HEADER.unpack(python.read(_HEADER.size))[2]
    sizes = _HEADER.size, _SEGMENT.size, 3
    header = _HEADER.pack(b"\x7fELF\2\1\1", 3, machine, 1, 0, _HEADER.size, 0, 0, *sizes, 0, 0, 0)
    whole = start + len(body)
    segments = (
        _SEGMENT.pack(_LOAD, 6, 0, 0, 0, whole, whole, 2**16),
        _SEGMENT.pack(_DYNAMIC, 6, start, start, start, size, size, 8),
        _SEGMENT.pack(_STACK, 6, 0, 0, 0, 0, 0, 16),
    )
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, name).write_bytes(b"".join((header, *segments, body)))
        ctypes.CDLL(str(Path(folder, name)), ctypes.RTLD_GLOBAL)
