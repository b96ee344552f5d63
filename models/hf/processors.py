"""A model's own tokenizer and processors, giving arrays of fixed sizes."""

import functools
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.images import resized, whole_bytes
from enginesmith.common.inputs.pretrained import loading
from enginesmith.models.hf.media import PAIR_MARK

Features = dict[str, np.ndarray]  # With a batch axis of 1


class Processors:
    """Each is loaded when first used, since most models have only one."""

    def __init__(self, source: str, trust_remote_code: bool, commit: str | None = None) -> None:
        self._source = source
        self._options = {"trust_remote_code": trust_remote_code, "revision": commit}

    @functools.cached_property
    def tokenizer(self) -> Any:
        tokenizer = self._load("AutoTokenizer", "tokenizer")
        # With no files to read, transformers makes a tokenizer of special tokens only.
        if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
            raise InputError(
                f"{self._source} has no tokenizer files. Save the tokenizer beside the model, or "
                "give the inputs by --samples."
            )
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
        return tokenizer

    @functools.cached_property
    def image_processor(self) -> Any:
        return self._load("AutoImageProcessor", "image processor")

    @functools.cached_property
    def audio_processor(self) -> Any:
        return self._load("AutoFeatureExtractor", "audio processor")

    def text(self, text: str, length: int, most: int | None = None) -> Features:
        """Cut to `most` tokens, and padded to `length`."""
        parts = [part.strip() for part in text.split(PAIR_MARK, 1)]
        cut = self.tokenizer(*parts, truncation=True, max_length=most or length)
        fixed = {"padding": "max_length", "max_length": length, "padding_side": "right"}
        found = self.tokenizer.pad([cut], return_tensors="np", **fixed)
        return {name: array[:, :length].astype(np.int64) for name, array in found.items()}

    def image(self, pixels: np.ndarray, size: tuple[int, int] | None = None) -> Features:
        """At the processor's own size, or stretched to `size`."""
        found = self._processed(pixels)
        if size and found["pixel_values"].shape[-2:] != size:
            found = self._processed(resized(pixels, *size), do_resize=False, do_center_crop=False)
        if size and found["pixel_values"].shape[-2:] != size:  # timm's ignores those two options.
            planes = resized(found["pixel_values"][0].transpose(1, 2, 0), *size)
            found = {"pixel_values": planes.transpose(2, 0, 1)[None]}
        return found

    def audio(self, wave: np.ndarray, length: int | None) -> Features:
        """`length` is in samples; without it the processor pads as it likes."""
        if length is not None:
            wave = np.pad(wave[:length], (0, max(length - len(wave), 0)))
        rate = self.audio_processor.sampling_rate
        return dict(self.audio_processor(wave, sampling_rate=rate, return_tensors="np"))

    def files(self) -> dict[str, bytes]:
        """The settings of those that were used, under transformers' own file names."""
        with tempfile.TemporaryDirectory() as folder:
            if "tokenizer" in vars(self):
                self._untouched_tokenizer().save_pretrained(folder)
            for name in ("image_processor", "audio_processor"):
                if name in vars(self):
                    getattr(self, name).save_pretrained(folder)
            return {p.name: p.read_bytes() for p in sorted(Path(folder).iterdir()) if p.is_file()}

    def _untouched_tokenizer(self) -> Any:
        """A tokenizer keeps its last call's cutting and padding, and would save them.

        Some published files have them in this way too, and cut a client's text with no word.
        """
        tokenizer = self._load("AutoTokenizer", "tokenizer")
        if backend := getattr(tokenizer, "backend_tokenizer", None):
            backend.no_truncation()
            backend.no_padding()
        return tokenizer

    def _processed(self, pixels: np.ndarray, **options: bool) -> Features:
        picture = Image.fromarray(whole_bytes(pixels))
        found: Mapping[str, Any] = self.image_processor(picture, return_tensors="pt", **options)
        return {name: value.numpy() for name, value in found.items() if hasattr(value, "numpy")}

    def _load(self, auto_class: str, what: str) -> Any:
        import transformers

        with loading(self._source, f"{what} (or give --samples)"):
            return getattr(transformers, auto_class).from_pretrained(self._source, **self._options)
