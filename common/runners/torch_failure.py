"""Says where in the user's model PyTorch or its exporter stopped."""

import itertools
import re
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import FrameType

import torch
from torch import nn

_PLUMBING = (Path(torch.__file__).parent, Path(__file__).parents[1])
_LINE = re.compile(r'File "([^"<]+)", line (\d+)|^(/[^(\n]+)\((\d+)\): ', re.MULTILINE)
_Frames = list[tuple[FrameType, int]]


def explained(error: BaseException, model: nn.Module | None = None) -> str:
    """The root cause's first line, with the module and the line of the model's code.

    Modules are named by their place in `model`, which by default is the outermost that ran.
    """
    chain = [error]
    while cause := chain[-1].__cause__:
        chain.append(cause)
    summary = (str(chain[-1]).strip() or "no message").splitlines()[0]
    summary = re.split(r"\s+(?:Please feel free|\[Caused by the value)", summary)[0][:400]
    stacks = [list(traceback.walk_tb(link.__traceback__)) for link in reversed(chain)]
    owners = (frame.f_locals.get("self") for stack in stacks[::-1] for frame, _ in stack)
    if model is None:
        model = next((owner for owner in owners if isinstance(owner, nn.Module)), nn.Module())
    places = (
        place for find in (_running, _translating) for s in stacks for place in find(s, model)
    )
    where = next((f"\n  in {module}, at {line}" for module, line in places), "")
    return f"{type(chain[-1]).__name__}: {summary}{where}"


def _running(frames: _Frames, model: nn.Module) -> Iterator[tuple[str, str]]:
    """The model's own code was on the stack."""
    names = {id(module): name for name, module in model.named_modules()}
    owners = [owner for frame, _ in frames if id(owner := frame.f_locals.get("self")) in names]
    entered = itertools.dropwhile(lambda at: id(at[0].f_locals.get("self")) not in names, frames)
    lines = [f"{f.f_code.co_filename}:{n}" for f, n in entered if _is_own(f.f_code.co_filename)]
    if owners and lines:
        yield _called(owners[-1], names[id(owners[-1])]), lines[-1]


def _translating(frames: _Frames, model: nn.Module) -> Iterator[tuple[str, str]]:
    """The model had been traced, and the exporter stopped at a node that remembers its origin."""
    for frame, _ in reversed(frames):
        node = frame.f_locals.get("node")
        if isinstance(node, torch.fx.Node):
            path = [*(node.meta.get("nn_module_stack") or {"": ("",)}).values()][-1][0]
            lines = _LINE.findall(node.meta.get("stack_trace") or "")[::-1]
        elif isinstance(node, torch._C.Node):
            path = ".".join(part.partition("::")[2] for part in node.scopeName().split("/"))
            lines = _LINE.findall(str(node.sourceRange()))
        else:
            continue
        modules = dict(model.named_modules())
        name = max((n for n in modules if f".{path}".endswith(f".{n}")), key=len, default="")
        for file, line in (filter(None, groups) for groups in lines):
            if _is_own(file):
                yield _called(modules[name], name), f"{file}:{line}"


def _is_own(file: str) -> bool:
    return not file.startswith("<") and not any(Path(file).is_relative_to(p) for p in _PLUMBING)


def _called(module: object, name: str) -> str:
    return type(module).__name__ + (f" ({name})" if name else "")
