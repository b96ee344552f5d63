"""Finds a dataset's classes among a model's."""

import re
import reprlib
from collections.abc import Collection, Sequence
from pathlib import Path

from enginesmith.common.base.errors import InputError

_IMAGENET = 1000


def spelled(name: str) -> str:
    """`Traffic_Light` is `traffic light`."""
    return " ".join(re.split(r"[\s_-]+", name.casefold().strip()))


def class_numbers(names: Collection[str], labels: Sequence[str], source: Path) -> dict[str, int]:
    """By a label, one of its synonyms, an ImageNet id such as `n01440764`, or else a number."""
    known: dict[str, set[int]] = {}
    for synonyms in (lambda label: [label], lambda label: label.split(",")):
        found: dict[str, set[int]] = {}
        for number, label in enumerate(labels):
            for word in synonyms(label):
                found.setdefault(spelled(word), set()).add(number)
        known = found | known
    if len(labels) == _IMAGENET and all(re.fullmatch(r"n\d{8}", n) for n in {*names} - {*known}):
        from timm.data import ImageNetInfo

        known = {name: {number} for number, name in enumerate(ImageNetInfo().label_names())} | known
    if not any(map(str.isdecimal, known)):
        known |= {
            n: {int(n)} for n in names if n.isdecimal() and (not labels or int(n) < len(labels))
        }
    for name in names:
        if len(numbers := known.get(spelled(name), set())) != 1:
            what = "several of the model's" if numbers else "not one of the model's"
            has = reprlib.repr(list(labels)) if labels else "only numbered"
            raise InputError(f"The class {name!r} of {source} is {what}, which are {has}.")
    return {name: min(known[spelled(name)]) for name in names}
