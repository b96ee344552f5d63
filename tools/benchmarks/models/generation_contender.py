"""Times one tool on one model, in a process of its own. Optimum's has another transformers."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import transformers

_PROMPT, _STEPS, _ROUNDS = 248, 16, 5  # So the steps lie around 256 tokens.
_SOURCE = 64  # Tokens, for an encoder
_TOKENS = np.random.default_rng(0).integers(100, 30000, (1, _PROMPT + _STEPS))
Step = Callable[[np.ndarray], Any]  # Takes new tokens, and keeps its cache


def _ours(model: Any) -> Callable[[], Step]:
    from enginesmith.models.hf.generation.steps import Steps, encoded

    source = _TOKENS[:, :_SOURCE]
    given = {"input_ids": source, "attention_mask": np.ones_like(source)}
    fixed = encoded(model.graphs["encoder"], given) if model.graphs else {}
    return lambda: Steps(model.with_own_floats, model.inputs, fixed)


def _theirs(model: Any) -> Callable[[], Step]:
    source = torch.tensor(_TOKENS[:, :_SOURCE])
    fixed = {}
    if follows := model.config.is_encoder_decoder:
        encoder = getattr(model, "encoder", None) or model.get_encoder()
        fixed = {"attention_mask": torch.ones_like(source)}
        fixed["encoder_outputs"] = encoder(input_ids=source, **fixed)

    def started() -> Step:
        cache: dict[str, Any] = {}
        length = 0

        def step(tokens: np.ndarray) -> None:
            nonlocal cache, length
            places = torch.arange(length, length := length + tokens.shape[1])[None]
            given = {("decoder_" if follows else "") + "input_ids": torch.tensor(tokens)}
            if not follows:
                given |= {"attention_mask": torch.ones(1, length).long(), "position_ids": places}
            result = model(**given, **fixed, **cache, use_cache=True)
            cache = {name: result[name] for name in ("cache", "past_key_values") if name in result}

        return step

    return started


def _step_seconds(started: Callable[[], Step]) -> float:
    seconds = []
    for _ in range(_ROUNDS):
        (step := started())(_TOKENS[:, :_PROMPT])
        for place in range(_PROMPT, _PROMPT + _STEPS):
            begin = time.perf_counter()
            step(_TOKENS[:, place : place + 1])
            seconds.append(time.perf_counter() - begin)
    return statistics.median(seconds)


def _transcribing(write: Callable[[np.ndarray], str], sounds: str) -> dict[str, Any]:
    waves, seconds = list(np.load(sounds).values()), []
    for _ in range(_ROUNDS):
        begin = time.perf_counter()
        texts = [write(wave).strip() for wave in waves]
        seconds.append((time.perf_counter() - begin) / len(waves))
    return {"seconds": statistics.median(seconds), "texts": texts}


def _loaded(tool: str, name: str, kind: str) -> Any:
    if tool == "enginesmith":
        import enginesmith

        return enginesmith.load(name, "cpu")
    if tool == "pytorch":
        auto = getattr(transformers, f"AutoModelFor{kind}")
        return auto.from_pretrained(name, dtype=torch.float32)
    from optimum import onnxruntime

    return getattr(onnxruntime, f"ORTModelFor{kind}").from_pretrained(name, export=True)


def timed(tool: str, name: str, kind: str, sounds: str = "") -> dict[str, Any]:
    """For our own tool, `name` is a report. `sounds` is an .npz file of waves at 16 kHz."""
    model, is_ours = _loaded(tool, name, kind), tool == "enginesmith"
    with torch.inference_mode():
        if not sounds:
            return {"seconds": _step_seconds(_ours(model) if is_ours else _theirs(model))}
        if is_ours:
            return _transcribing(lambda wave: model.predict(wave)["text"], sounds)
        processor = transformers.AutoProcessor.from_pretrained(name)

        def write(wave: np.ndarray) -> str:
            features = processor(wave, sampling_rate=16000, return_tensors="pt").input_features
            return processor.batch_decode(model.generate(features), skip_special_tokens=True)[0]

        return _transcribing(write, sounds)


if __name__ == "__main__":
    print("\n" + json.dumps(timed(*sys.argv[1:])))
