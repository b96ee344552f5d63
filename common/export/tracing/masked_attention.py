"""Gives zeros for a query whose every key is masked, as PyTorch's attention does.

The exporters give NaN there, or the mean of the values. Left padding under a causal mask has such
queries, and so has an empty row of a batch.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode, redispatch_function
from torch.utils import _pytree, weak


class MaskedAttention(TorchFunctionMode):
    """Stands around a module while it is traced.

    A mask that no input's values decide, such as a learnt bias, is left as it is: the guard would
    cost kernels, and every run of the gate shows whether it has an empty row.
    """

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self._from_inputs = weak.WeakIdKeyDictionary(dict.fromkeys(inputs))

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func is F.multi_head_attention_forward and self._varies(
            kwargs.get("key_padding_mask"), kwargs.get("attn_mask")
        ):
            with self:  # To see the attention inside it
                return redispatch_function(func, types, tuple(args), kwargs)
        if func is F.scaled_dot_product_attention and self._varies(
            args[3:4], kwargs.get("attn_mask")
        ):
            result = _guarded(*args, **kwargs)
        else:
            result = func(*args, **kwargs)
        if self._varies(args, kwargs):
            written = args[0] if func is Tensor.__setitem__ else result
            self._from_inputs.update(dict.fromkeys(_tensors(written)))
        return result

    def _varies(self, *values: object) -> bool:
        return any(tensor in self._from_inputs for tensor in _tensors(values))


def _guarded(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor, *rest: Any, **named: Any
) -> Tensor:
    """The guard is outside the attention, so that it is still one kernel."""
    is_bool = attn_mask.dtype == torch.bool
    has_keys = (attn_mask if is_bool else attn_mask > -math.inf).any(-1, keepdim=True)
    opened = attn_mask | ~has_keys if is_bool else attn_mask.masked_fill(~has_keys, 0)
    mixed = F.scaled_dot_product_attention(query, key, value, opened, *rest, **named)
    return mixed * has_keys.to(mixed.dtype)


def _tensors(values: object) -> Iterator[Tensor]:
    return (leaf for leaf in _pytree.tree_leaves(values) if isinstance(leaf, Tensor))
