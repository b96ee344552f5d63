"""What an engine runs, by TensorRT's own list of its kernels."""

import collections
from collections.abc import Iterator
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ModuleCount:
    module: str
    kernels: int
    written_bytes: int | None  # None where a size is known only while the engine runs
    ms: float | None = None  # Measured on a GPU


@dataclass(frozen=True)
class KernelCount:
    """Of one run. A count is not a time."""

    kernels: int
    written_bytes: int | None
    modules: list[ModuleCount] = field(default_factory=list)  # The largest first
    fused_attentions: list[str] = field(default_factory=list)  # Each by its module
    unfused_attentions: list[str] = field(default_factory=list)
    formats: dict[str, str] = field(default_factory=dict)  # By product, that of its operands
    narrowed: list[str] = field(default_factory=list)  # Those whose FP32 weights TensorRT rounds

    def __str__(self) -> str:
        kernels = f"{self.kernels:,} kernel{'' if self.kernels == 1 else 's'}"
        if self.written_bytes is None:
            return f"{kernels}, whose bytes follow from the shapes"
        return f"{kernels}, {megabytes(self.written_bytes)} written"

    def sentence(self) -> str:
        parts, fused = [str(self)], len(self.fused_attentions)
        if count := fused + len(self.unfused_attentions):
            parts.append(f"{fused} of {count} attentions fused")
        if layers := collections.Counter(self.formats.values()).most_common():
            parts.append("layers: " + ", ".join(f"{n} {name.upper()}" for name, n in layers))
        if self.narrowed:
            parts.append(f"{len(self.narrowed)} not in the graph's FP32, first {self.narrowed[0]}")
        return "; ".join(parts)

    def table(self) -> Iterator[str]:
        is_timed = any(part.ms is not None for part in self.modules)
        yield f"{'kernels':>9}{'written':>12}{'ms'.rjust(9) if is_timed else ''}  module"
        for part in self.modules:
            ms = ("unknown" if part.ms is None else f"{part.ms:.3f}").rjust(9) if is_timed else ""
            yield f"{part.kernels:>9}{megabytes(part.written_bytes):>12}{ms}  {part.module}"
        if self.unfused_attentions:
            yield f"Attentions that are not fused: {', '.join(self.unfused_attentions)}"


def megabytes(count: int | None) -> str:
    if count is None:
        return "unknown"
    return f"{count / 1e6:,.1f} MB" if count >= 1e5 else f"{count / 1e3:.1f} kB"
