"""How much a verdict rests on."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

HARDWARE_MARGIN = 0.15  # An H100's errors were up to 12 % above the emulation's.
_SIZES_LISTED = 6


@dataclass(frozen=True)
class Evidence:
    samples: int  # Those that differ from each other
    derived: int = 0
    sizes: dict[str, list[int]] = field(default_factory=dict)  # By axis
    probes: tuple[str, ...] = ()
    margin: float | None = None  # The share of the tightest limit that is unused
    # Of inputs like the samples, the least that independent ones prove to be within the limits
    expected_share: float | None = None
    not_tried: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()

    def summary(self) -> Iterator[str]:
        """For the terminal: what was tried, and only what weakens the verdict."""
        counts = [_counted(self.samples, "sample")]
        counts += [f"{self.derived} derived"] if self.derived else []
        counts += [_counted(len(self.probes), "probe")] if self.probes else []
        sizes = (f"{axis} {_spelled(sizes)}" for axis, sizes in self.sizes.items())
        yield f"Tried: {'; '.join([', '.join(counts), *sizes])}."
        if self.margin is not None and self.margin < HARDWARE_MARGIN:
            yield (
                f"No margin: only {int(100 * self.margin)} % of the tightest limit is unused, and "
                f"real hardware may take {100 * HARDWARE_MARGIN:.0f} %."
            )
        if self.not_tried:
            left = len(self.not_tried) - 1
            more = f", and {left} more in the report" if left else ""
            yield f"Not tried: {self.not_tried[0]}{more}."
        yield from self.remarks

    def sentences(self) -> Iterator[str]:
        """All of it, for the report's page."""
        yield from replace(self, not_tried=()).summary()
        if self.probes:
            yield f"Probes: {', '.join(self.probes)}."
        if self.margin is not None and self.margin >= HARDWARE_MARGIN:
            yield f"Margin: {int(100 * self.margin)} % of the tightest limit is unused."
        if self.expected_share is not None:
            yield (
                "If the samples that had no say in the file were drawn independently, at least "
                f"{100 * self.expected_share:.0f} % of like inputs pass, with 95 % confidence."
            )
        yield from (f"Not tried: {what}." for what in self.not_tried)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def _spelled(sizes: list[int]) -> str:
    if len(sizes) <= _SIZES_LISTED:
        return ", ".join(map(str, sizes))
    return f"at {len(sizes)} sizes from {sizes[0]} to {sizes[-1]}"
