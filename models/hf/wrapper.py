"""A transformers model with plain tensors in and out."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from enginesmith.common.base.arrays import Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.pretrained import lacking_error
from enginesmith.common.runners.pytorch import PyTorch
from enginesmith.models.hf.tasks import EMBEDDING, Task

_INNER = ("encoder_", "intermediate_", "init_", "enc_")  # These outputs are of no task.


class TaskModel(nn.Module):
    """Runs one pass with no cache, and returns the outputs that the task is about."""

    def __init__(self, model: Any, task: Task, sentence: nn.Module | None = None) -> None:
        super().__init__()
        self.model, self.sentence = model, sentence
        self.kept: Sequence[str] | None = None
        self._inner = _INNER if task.kind == "vectors" else (*_INNER, "last_hidden_state")
        takes = inspect.signature(model.forward).parameters
        self._options = {"use_cache": False} if "use_cache" in takes else {}
        self._masks_decoder = "decoder_attention_mask" in takes

    def forward(self, **inputs: Tensor) -> dict[str, Tensor]:
        # Embeddings and masks are written for int64, whatever type the graph's input has.
        wide = {k: v if v.is_floating_point() else v.long() for k, v in inputs.items()}
        if self._masks_decoder and "decoder_input_ids" in wide:
            # With no mask, transformers looks for packed sequences, which does not export.
            wide.setdefault("decoder_attention_mask", torch.ones_like(wide["decoder_input_ids"]))
        result = self.model(**wide, **self._options)
        found = {name: value for name, value in result.items() if isinstance(value, Tensor)}
        if self.sentence is not None:
            tokens = found.pop("last_hidden_state")
            mask = wide.get("attention_mask", torch.ones_like(wide["input_ids"]))
            found = {"last_hidden_state": tokens, EMBEDDING: self.sentence(tokens, mask), **found}
        if self.kept is not None:
            return {name: found[name] for name in self.kept}
        return {name: value for name, value in found.items() if not name.startswith(self._inner)}


def settle_outputs(
    wrapper: TaskModel, sample: Sample, missing: list[str], asked: Sequence[str], source: str
) -> dict[str, str]:
    """Fixes which outputs are exported. Returns the model's name for each, to the graph's."""
    outputs = PyTorch(wrapper)(sample.inputs)
    # As in winml, a bare model gives its hidden state; a pooler is often not even trained.
    usual = [name for name in ("last_hidden_state", EMBEDDING) if name in outputs] or list(outputs)
    if set(asked) <= outputs.keys():
        renamed = {name: name for name in asked or usual}
    elif len(asked) <= len(outputs) and len(set(asked)) == len(asked):
        renamed = dict(zip(outputs, asked, strict=False))
    else:
        raise InputError(
            f"output_tensors names {', '.join(asked)}, and the model returns {', '.join(outputs)}."
        )
    if missing and any(np.isnan(outputs[name]).any() for name in renamed):
        raise lacking_error(source, missing)
    wrapper.kept = list(renamed)
    return renamed
