"""A module of ours around the user's. Messages and labels name the parts of theirs."""

from torch import nn


class Wrapper(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model, self.training = model, model.training


def unwrapped(module: nn.Module) -> nn.Module:
    return unwrapped(module.model) if isinstance(module, Wrapper) else module
