"""The steps from a sentence-transformers checkpoint's tokens to its `sentence_embedding`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from enginesmith.common.base.errors import InputError
from enginesmith.common.base.paths import stays_inside
from enginesmith.common.inputs.json_file import read_json_object
from enginesmith.common.inputs.pretrained import loading
from enginesmith.models.hf.checkpoint import Checkpoint
from enginesmith.models.hf.manifest import TextPreprocessing
from enginesmith.models.hf.tasks import EMBEDDING

MODULES = "modules.json"
# Older files have a flag for each way to pool. The results are joined in this order.
_FLAGS = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
_STEPS = ("Dense", "Dropout", "LayerNorm", "Normalize")


class SentenceHead(nn.Module):
    def __init__(self, modes: Sequence[str], steps: Sequence[nn.Module]) -> None:
        super().__init__()
        self.modes, self.steps = tuple(modes), nn.Sequential(*steps)

    def extra_repr(self) -> str:
        return f"{' and '.join(self.modes)} pooling"

    def forward(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """(B, S, D) and (B, S), padded on either side, to (B, E)."""
        return self.steps(torch.cat([_pooled(mode, tokens, mask) for mode in self.modes], dim=1))


def _pooled(mode: str, tokens: Tensor, mask: Tensor) -> Tensor:
    if mode == "max":
        return torch.where(mask[..., None] != 0, tokens, tokens.amin(1, keepdim=True)).amax(1)
    # The ends are found by value, since TensorRT's ArgMax may take any of equal entries.
    length = mask.shape[1]
    places = torch.arange(length)
    first = length - ((length - places) * mask).amax(1, keepdim=True)
    last = (places * mask).amax(1, keepdim=True)
    by_place = {"cls": places == first, "lasttoken": places == last}
    factor = places - first + 1 if mode == "weightedmean" else by_place.get(mode)
    weights = (mask if factor is None else mask * factor.long()).to(tokens.dtype)
    total = weights.sum(1, keepdim=True).clamp(min=1)
    shares = weights / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)
    return (tokens * shares[..., None]).sum(1)


class Dense(nn.Module):
    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__()
        sides = settings["in_features"], settings["out_features"]
        self.linear = nn.Linear(*sides, bias=settings.get("bias", True))
        spelled = settings.get("activation_function", "torch.nn.Tanh")
        kind = getattr(nn, spelled.rpartition(".")[2], None)
        if not spelled.startswith("torch.nn.") or not isinstance(kind, type):
            raise InputError(f"The activation {spelled!r} of a Dense module is not torch.nn's.")
        self.activation_function, self.residual = kind(), None
        if settings.get("use_residual"):
            self.residual = nn.Identity() if len({*sides}) == 1 else nn.Linear(*sides, bias=False)

    def forward(self, vector: Tensor) -> Tensor:
        result = self.activation_function(self.linear(vector))
        return result if self.residual is None else result + self.residual(vector)


class LayerNorm(nn.Module):
    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(settings["dimension"])

    def forward(self, vector: Tensor) -> Tensor:
        return self.norm(vector)


class Normalize(nn.Module):
    def forward(self, vector: Tensor) -> Tensor:
        return nn.functional.normalize(vector, dim=1)


def read_head(checkpoint: Checkpoint) -> tuple[SentenceHead, TextPreprocessing, list[str]]:
    """With notes for the user. It needs none of the model's own weights."""
    if not (listing := checkpoint.file(MODULES)):
        config = checkpoint.config
        is_causal = "".join(config.architectures or ()).endswith("ForCausalLM")
        mode = "lasttoken" if is_causal and getattr(config, "is_causal", True) else "mean"
        note = f"It has no {MODULES}, so it gets {mode} pooling, as in sentence-transformers."
        return SentenceHead([mode], []), TextPreprocessing(), [note]
    with loading(checkpoint.source, "sentence-transformers modules"):
        modules = [(entry["type"], entry["path"]) for entry in json.loads(listing.read_bytes())]
        kinds = _kinds(modules, checkpoint.source)
        pooling = _settings(checkpoint, f"{modules[1][1]}/config.json", is_needed=True)
        steps = (_step(checkpoint, k, m[1]) for k, m in zip(kinds[2:], modules[2:], strict=True))
        head = SentenceHead(_modes(pooling), list(steps)).eval()
        own = _settings(checkpoint, "sentence_bert_config.json")
        general = _settings(checkpoint, "config_sentence_transformers.json")
        prompts = {name: text for name, text in general.get("prompts", {}).items() if text}
    prompt = prompts.get(general.get("default_prompt_name"), "")
    if prompts and not pooling.get("include_prompt", True):
        raise InputError(
            f"{checkpoint.source} leaves its prompts out of the pooling (include_prompt is false), "
            "and a graph cannot tell where a prompt ends."
        )
    preprocessing = TextPreprocessing(
        prompt, bool(own.get("do_lower_case")), own.get("max_seq_length")
    )
    notes = [f"{EMBEDDING}: {', '.join([head.extra_repr(), *kinds[2:]])}."]
    notes += [f"Put its prompt before a text: {prompts}."] if prompts else []
    notes += ["Give it its texts in lower case."] if preprocessing.lower_case else []
    return head, preprocessing, notes


def _kinds(modules: Sequence[tuple[str, str]], source: str) -> list[str]:
    kinds = [spelled.rpartition(".")[2] for spelled, _ in modules]
    for index, (spelled, folder) in enumerate(modules):
        allowed = (("Transformer",), ("Pooling",), _STEPS)[min(index, 2)]
        if not spelled.startswith("sentence_transformers.") or kinds[index] not in allowed:
            raise InputError(
                f"The module {spelled} of {source} cannot be exported at place {index}. Known are "
                f"a Transformer, a Pooling, and then any of {', '.join(_STEPS)}."
            )
        if not index and folder not in ("", "."):
            raise InputError(f"{source} has its Transformer in {folder}, and not at its top.")
        if index and not stays_inside(folder):
            raise InputError(
                f"The module {spelled} of {source} has no folder inside it: {folder!r}."
            )
    if len(modules) < 2:
        raise InputError(f"The {MODULES} of {source} lists no Pooling.")
    return kinds


def _modes(settings: Mapping[str, Any]) -> list[str]:
    flagged = [mode for mode, flag in _FLAGS.items() if settings.get(f"pooling_mode_{flag}")]
    named = settings.get("pooling_mode") or flagged or "mean"
    modes = [named] if isinstance(named, str) else named
    if unknown := [mode for mode in modes if mode not in _FLAGS]:
        raise InputError(f"The pooling {unknown[0]!r} is none of {', '.join(_FLAGS)}.")
    return modes


def _step(checkpoint: Checkpoint, kind: str, folder: str) -> nn.Module:
    has_weights = kind in ("Dense", "LayerNorm")
    settings = _settings(checkpoint, f"{folder}/config.json", has_weights)
    for key in ("module_input_name", "module_output_name"):
        if settings.get(key) not in (None, EMBEDDING):
            raise InputError(f"The module in {folder} works on {settings[key]}, not {EMBEDDING}.")
    if not has_weights:
        return Normalize() if kind == "Normalize" else nn.Identity()
    step = Dense(settings) if kind == "Dense" else LayerNorm(settings)
    if file := checkpoint.file(f"{folder}/model.safetensors"):
        step.load_state_dict(safetensors.torch.load_file(file))
    else:
        file = _needed(checkpoint, f"{folder}/pytorch_model.bin")
        step.load_state_dict(torch.load(file, map_location="cpu", weights_only=True))
    return step


def _settings(checkpoint: Checkpoint, name: str, is_needed: bool = False) -> dict[str, Any]:
    file = _needed(checkpoint, name) if is_needed else checkpoint.file(name)
    return read_json_object(file) if file else {}


def _needed(checkpoint: Checkpoint, name: str) -> Path:
    if file := checkpoint.file(name):
        return file
    raise InputError(f"{checkpoint.source} lacks {name}, which its {MODULES} calls for.")
