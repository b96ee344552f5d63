"""Text files: those that a user gives, and lists of names."""

from collections.abc import Iterable
from pathlib import Path

from enginesmith.common.base import ledger
from enginesmith.common.base.errors import InputError


def read_text(path: Path) -> str:
    """UTF-8, with or without a byte-order mark, and with any line ends."""
    ledger.enter_inputs(path)
    try:
        if "\0" in (text := path.read_text(encoding="utf-8-sig")):  # As UTF-16 has
            raise UnicodeError
        return text
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8.") from error


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank, without the space around them."""
    return [text for line in read_text(path).split("\n") if (text := line.strip())]


def one_to_a_line(names: Iterable[str]) -> bytes:
    """A name that holds a line break still takes one line, since lines are counted."""
    return "".join(" ".join(name.split()) + "\n" for name in names).encode()
