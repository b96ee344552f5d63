"""The base of the blocks that a checkpoint's description may name."""

from dataclasses import dataclass
from typing import Any, Self, dataclass_transform

from torch import nn


@dataclass_transform()
class Block(nn.Module):
    """A module that is declared as a dataclass is. `structure` stores and reads its fields."""

    def __init_subclass__(cls) -> None:
        dataclass(eq=False, repr=False)(cls)
        for name in cls.__annotations__.keys() & vars(cls).keys():
            delattr(cls, name)  # A default would hide the submodule of its name.

    def __new__(cls, *_arguments: Any, **_named: Any) -> Self:
        nn.Module.__init__(self := super().__new__(cls))
        return self
