"""How much a verdict rests on."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from enginesmith.common.gates.spread import HARDWARE_MARGIN


@dataclass(frozen=True)
class Evidence:
    samples: int  # Those that differ from each other
    derived: int = 0
    sizes: dict[str, list[int]] = field(default_factory=dict)  # By axis
    probes: tuple[str, ...] = ()
    margin: float | None = None  # The share of the tightest limit that is unused
    expected_share: float | None = None  # Of inputs like the samples, those within the limits
    not_tried: tuple[str, ...] = ()
    remarks: tuple[str, ...] = ()

    def sentences(self) -> Iterator[str]:
        tried = [f"{self.samples} independent sample{'s' * (self.samples != 1)}"]
        tried += [f"{self.derived} derived ones"] * bool(self.derived)
        tried += [f"{axis} {', '.join(map(str, sizes))}" for axis, sizes in self.sizes.items()]
        yield f"Tried: {'; '.join(tried)}."
        if self.probes:
            yield f"Probes: {', '.join(self.probes)}."
        if self.margin is not None and self.margin >= HARDWARE_MARGIN:
            yield f"Margin: {int(100 * self.margin)} % of the tightest limit is unused."
        elif self.margin is not None:
            yield (
                f"No margin: only {int(100 * self.margin)} % of the tightest limit is unused, and "
                f"real hardware may take {100 * HARDWARE_MARGIN:.0f} %."
            )
        if self.expected_share is not None:
            share = f"{100 * self.expected_share:.0f} %"
            yield f"About {share} of inputs like the samples are expected within the limits."
        yield from (f"Not tried: {what}." for what in self.not_tried)
        yield from self.remarks
