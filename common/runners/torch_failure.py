"""Says where in the user's model PyTorch or its exporter stopped."""

import traceback
from pathlib import Path

import torch
from torch import nn

_PLUMBING = (Path(torch.__file__).parent, Path(__file__).parents[1])


def explained(error: BaseException) -> str:
    """The root cause's first line, with the module and the line of the model's code."""
    chain = [error]
    while cause := chain[-1].__cause__:
        chain.append(cause)
    summary = (str(chain[-1]).strip() or "no message").splitlines()[0][:400]
    return f"{type(chain[-1]).__name__}: {summary}{_where(chain)}"


def _where(chain: list[BaseException]) -> str:
    for error in reversed(chain):
        frames = list(traceback.walk_tb(error.__traceback__))
        owners = [f.f_locals["self"] for f, _ in frames if _is_module(f.f_locals.get("self"))]
        for frame, line in reversed(frames):
            file = Path(frame.f_code.co_filename)
            owner = frame.f_locals.get("self")
            if _is_module(owner) and not any(file.is_relative_to(p) for p in _PLUMBING):
                path = _path_of(owner, owners)
                return f"\n  in {type(owner).__name__}{path}, at {file}:{line}"
    return ""


def _is_module(value: object) -> bool:
    return isinstance(value, nn.Module)


def _path_of(module: object, owners: list[nn.Module]) -> str:
    """Its place in the outermost module that is the user's, below any wrapper."""
    ours = [
        i
        for i, owner in enumerate(owners)
        if type(owner).__module__.startswith("enginesmith.common.")
    ]
    root = owners[ours[-1] + 1 if ours else 0]
    name = next((name for name, child in root.named_modules() if child is module), "")
    return f" ({name})" if name else ""
