"""A transformers model as an encoder and a decoder whose caches are plain tensors."""

import contextlib
import functools
import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import transformers
from torch import Tensor, nn
from transformers.cache_utils import DynamicLayer, DynamicSlidingWindowLayer
from transformers.modeling_outputs import BaseModelOutput

from enginesmith.common.base.errors import InputError
from enginesmith.models.hf.generation.tensors import PAST, PRESENT, SOURCE_MASK, Names, cache_names

# A window's layer is kept whole, and the model's own mask hides what has left the window.
_PLAIN = (DynamicLayer, DynamicSlidingWindowLayer)


class _Layer(DynamicLayer):
    """Its length is a shape, with no branch on whether it is empty for an exporter to fix."""

    def __init__(self, keys: Tensor | None = None, values: Tensor | None = None) -> None:
        super().__init__()
        self.keys, self.values, self.is_initialized = keys, values, keys is not None

    def update(self, keys: Tensor, values: Tensor, *_: Any, **__: Any) -> tuple[Tensor, Tensor]:
        if self.keys is not None and self.values is not None:
            keys, values = torch.cat([self.keys, keys], 2), torch.cat([self.values, values], 2)
        self.keys, self.values, self.is_initialized = keys, values, True
        return keys, values

    def get_seq_length(self) -> int:
        return 0 if self.keys is None else self.keys.shape[2]


def _cache(layers: int, tensors: Sequence[Tensor] = ()) -> Any:
    cache = transformers.DynamicCache()
    cache.layers = [_Layer(*tensors[2 * i : 2 * i + 2]) for i in range(layers)]
    return cache


def _named(cache: Any, part: str) -> dict[str, Tensor]:
    halves = [half for layer in cache.layers for half in (layer.keys, layer.values)]
    return dict(zip(cache_names(PRESENT, len(cache.layers), part), halves, strict=True))


class Encoder(nn.Module):
    """Also gives each layer's cross-attention keys and values, so that no step computes them.

    Only the whole model knows how, so it takes a first step, whose nodes the export drops.
    """

    def __init__(self, model: Any, layers: int) -> None:
        super().__init__()
        self.model, self._layers = model, layers

    def forward(self, **features: Tensor) -> dict[str, Tensor]:
        start = torch.zeros((next(iter(features.values())).shape[0], 1), dtype=torch.long)
        cache = transformers.EncoderDecoderCache(_cache(self._layers), _cache(self._layers))
        first = {"decoder_input_ids": start, "decoder_attention_mask": torch.ones_like(start)}
        with contextlib.ExitStack() as hooks:
            hook = functools.partial(_with_blank_queries, cache, start)
            for part in filter(_takes_queries, self.model.modules()):
                hooks.enter_context(part.register_forward_pre_hook(hook, with_kwargs=True))
            result = self.model(**features, **first, **_with_cache(self.model, cache))
        hidden = {"last_hidden_state": result.encoder_last_hidden_state}
        return hidden | _named(cache.cross_attention_cache, "encoder.")


def _takes_queries(part: nn.Module) -> bool:
    return next(iter(inspect.signature(part.forward).parameters), "") == "hidden_states"


def _with_blank_queries(
    cache: Any, start: Tensor, _: nn.Module, args: tuple[Any, ...], named: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]] | None:
    """Attention may shape its keys like its queries, which would keep every layer before it."""
    queries = args[0] if args else named["hidden_states"]
    if not any(item is cache for item in (*args, *named.values())) or queries.ndim != 3:
        return None
    blank = torch.zeros((start.shape[0], 1, int(queries.shape[2])))
    return ((blank, *args[1:]), named) if args else (args, named | {"hidden_states": blank})


class Decoder(nn.Module):
    """Takes any number of new tokens after a cache of any length, 0 included."""

    def __init__(self, model: Any, layers: int) -> None:
        super().__init__()
        self.model, self._layers = model, layers
        self._follows = bool(model.config.is_encoder_decoder)
        self._names, self._word = Names.of(self._follows), ("decoder_" if self._follows else "")
        takes = inspect.signature(model.forward).parameters
        self.takes_positions = f"{self._word}position_ids" in takes

    def forward(self, **inputs: Tensor) -> dict[str, Tensor]:
        tokens, own = inputs["input_ids"], self._given(inputs, self._names.own)
        # By index: a profile's longest mask is shorter than both longest lengths together.
        places = torch.arange(own.get_seq_length() + tokens.shape[1])
        mask = inputs[self._names.mask].index_select(1, places)
        given = {"input_ids": tokens, "attention_mask": mask}
        given |= {"position_ids": inputs["position_ids"]} if self.takes_positions else {}
        arguments: dict[str, Any] = {self._word + name: value for name, value in given.items()}
        cache = own
        if self._follows:
            cross = self._given(inputs, "encoder.")
            cache = transformers.EncoderDecoderCache(own, cross)
            arguments["encoder_outputs"] = self._stand_in(cross.layers[0].keys)
            arguments |= {"attention_mask": inputs[SOURCE_MASK]} if SOURCE_MASK in inputs else {}
        logits = self.model(**arguments, **_with_cache(self.model, cache)).logits
        return {"logits": logits} | _named(own, self._names.own)

    def _given(self, inputs: Mapping[str, Tensor], part: str) -> Any:
        return _cache(self._layers, [inputs[n] for n in cache_names(PAST, self._layers, part)])

    def _stand_in(self, keys: Tensor) -> Any:
        """With cross-attention's keys cached, only the shape of the encoder's result is read."""
        bridge = getattr(self.model, "enc_to_dec_proj", None)
        shape = keys.shape[0], keys.shape[2], bridge.in_features if bridge else 1
        return BaseModelOutput(torch.zeros(shape))


def _with_cache(model: Any, cache: Any) -> dict[str, Any]:
    takes = inspect.signature(model.forward).parameters
    return {"cache" if "cache" in takes else PAST: cache, "use_cache": True}


def require_plain_cache(config: Any, reads_only_text: bool) -> None:
    """What the configuration tells, before any weight is loaded."""
    if not config.is_encoder_decoder and not reads_only_text:
        raise unsupported(config, "its decoder reads the picture or sound as part of the prompt")
    try:
        layers = transformers.DynamicCache(config=config).layers
    except (AttributeError, KeyError, ValueError) as error:
        raise unsupported(config, "its layers are not plain attention") from error
    if strange := {type(layer).__name__ for layer in layers if type(layer) not in _PLAIN}:
        raise unsupported(config, f"it has a {min(strange)}, and not only keys and values")


def cache_shapes(model: Any, features: Mapping[str, Tensor]) -> list[tuple[int, ...]]:
    """Of the decoder's own keys and values after one call, in the order of `cache_names`."""
    follows = model.config.is_encoder_decoder
    start = {"decoder_input_ids": torch.zeros((1, 1), dtype=torch.long)} if follows else {}
    with torch.no_grad():
        result = model(**features, **start, use_cache=True)
    cache: Any = next((x for x in result.values() if isinstance(x, transformers.Cache)), None)
    wanted = transformers.EncoderDecoderCache if follows else transformers.DynamicCache
    if type(cache) is not wanted:
        given = "no cache" if cache is None else type(cache).__name__
        raise unsupported(model.config, f"it gives {given}")
    layers = getattr(cache, "self_attention_cache", cache).layers
    is_plain = all(type(layer) in _PLAIN for layer in layers)
    halves = [half for layer in layers for half in (layer.keys, layer.values)] if is_plain else []
    if not halves or any(half is None or half.ndim != 4 for half in halves):
        raise unsupported(model.config, "not every layer has keys and values of its own")
    return [tuple(half.shape) for half in halves]


def unsupported(config: Any, why: str) -> InputError:
    return InputError(
        f"The cache of a {config.model_type} model is not supported: {why}. Without -with-past, "
        "the task exports one pass with no cache."
    )
