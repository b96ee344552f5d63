"""The names of a cached decoder's tensors and axes, which are Optimum's."""

from dataclasses import dataclass

PAST, PRESENT = "past_key_values", "present"
BATCH, SOURCE = "batch_size", "encoder_sequence_length"
SOURCE_MASK = "encoder_attention_mask"


@dataclass(frozen=True)
class Names:
    """Those that differ between a lone decoder and one that follows an encoder."""

    mask: str
    new: str  # The axis of the tokens that a call is given
    past: str
    own: str  # In the name of a layer's own keys, as against those of cross-attention

    @classmethod
    def of(cls, has_encoder: bool) -> "Names":
        word = "decoder_" if has_encoder else ""
        axes = f"{word}sequence_length", f"past_{word}sequence_length"
        return cls(f"{word}attention_mask", *axes, ("decoder." if has_encoder else ""))

    @property
    def whole(self) -> str:
        return f"{self.past} + {self.new}"


def cache_names(kind: str, layers: int, part: str) -> list[str]:
    """Such as `present.0.decoder.key`, each layer's keys before its values."""
    return [f"{kind}.{i}.{part}{half}" for i in range(layers) for half in ("key", "value")]
