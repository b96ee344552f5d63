"""transformers' PP-DocLayoutV3, wired for inference. Every layer and weight is its own.

Its `forward` also computes what only training reads: masks, classes and order after each decoder
layer, and a box for each of 13,125 proposals. It finds a mask's box from six copies of the masks.
"""

from typing import Any

import torch
from torch import Tensor, nn

_EDGE = 1e-5  # A coordinate is held this far inside 0..1 before its logit is taken.


class Original(nn.Module):
    """The untouched model with the graph's outputs, against which the graph is judged."""

    def __init__(self, detector: nn.Module, masks: bool) -> None:
        super().__init__()
        self.detector = detector
        self.masks = masks

    def forward(self, pixel_values: Tensor) -> tuple[Tensor, ...]:
        found = self.detector(pixel_values=pixel_values)
        results = found.logits, found.pred_boxes, found.order_logits
        return (*results, found.out_masks) if self.masks else results


class Deployed(nn.Module):
    def __init__(self, detector: Any, masks: bool, side: int) -> None:
        super().__init__()
        self.model = detector.model
        self.masks = masks
        self.mask_boxes = MaskBoxes()
        self.refine = Refine()
        self.out_masks = MaskLogits(detector.config.num_queries)
        config = detector.config
        self.levels = [(side // stride,) * 2 for stride in config.feat_strides]
        anchors, valid = self.model.generate_anchors(tuple(self.levels))
        self.anchors: Tensor = nn.Buffer(anchors[0].clone(), persistent=False)
        self.valid: Tensor = nn.Buffer(valid.float(), persistent=False)

    def forward(self, pixel_values: Tensor) -> tuple[Tensor, ...]:
        """See `conventions` for the shapes."""
        model = self.model
        finest, *coarser = model.backbone.model(pixel_values).feature_maps
        projected = [p(x) for p, x in zip(model.encoder_input_proj, coarser, strict=True)]
        encoded = model.encoder(projected, [finest])
        levels = zip(model.decoder_input_proj, encoded.last_hidden_state, strict=True)
        memory = torch.cat([p(x).flatten(2) for p, x in levels], dim=2).transpose(1, 2)

        queries, boxes = self._proposals(memory, encoded.mask_feat)
        for layer in model.decoder.layers:
            queries = layer(
                queries,
                object_queries_position_embeddings=model.decoder.query_pos_head(boxes),
                encoder_hidden_states=memory,
                reference_points=boxes[:, :, None],
                spatial_shapes_list=self.levels,
            )
            boxes = self.refine(boxes, model.decoder.bbox_embed(queries))

        queries = model.decoder_norm(queries)
        order = model.decoder_global_pointer(model.decoder_order_head[-1](queries))
        results = model.decoder.class_embed(queries), boxes, order
        if not self.masks:
            return results
        return *results, self.out_masks(model.mask_query_head(queries), encoded.mask_feat)

    def _proposals(self, memory: Tensor, prototypes: Tensor) -> tuple[Tensor, Tensor]:
        """The best-scoring tokens (B, Q, C) of (B, tokens, C), and their first boxes (B, Q, 4)."""
        model = self.model
        tokens = model.enc_output(memory * self.valid)
        best = model.enc_score_head(tokens).amax(2).topk(model.config.num_queries).indices
        queries = tokens.gather(1, best[:, :, None].expand(-1, -1, tokens.shape[2]))
        if model.mask_enhanced:
            shares = model.mask_query_head(model.decoder_norm(queries))
            boxes = self.mask_boxes(_mask_logits(shares, prototypes, model.config.num_queries))
        else:
            boxes = (model.enc_bbox_head(queries) + self.anchors[best]).sigmoid()
        if model.config.learn_initial_query:
            queries = model.weight_embedding.weight.expand_as(queries)
        return queries, boxes


class MaskLogits(nn.Module):
    """A module, so that a precision plan can name it."""

    def __init__(self, queries: int) -> None:
        super().__init__()
        self.queries = queries

    def forward(self, shares: Tensor, prototypes: Tensor) -> Tensor:
        return _mask_logits(shares, prototypes, self.queries)


def _mask_logits(shares: Tensor, prototypes: Tensor, queries: int) -> Tensor:
    """(B, Q, P) and (B, P, H, W) to (B, Q, H, W)."""
    flat = shares @ prototypes.flatten(2)
    return flat.reshape(-1, queries, *prototypes.shape[2:])


class MaskBoxes(nn.Module):
    """The box around each mask, from its two projections. An empty mask gives an empty box."""

    def forward(self, masks: Tensor) -> Tensor:
        """Square logits (B, Q, S, S) to centre and size (B, Q, 4), in 0..1."""
        side = int(masks.shape[3])
        covered = (torch.stack([masks.amax(2), masks.amax(3)], dim=2) > 0).float()
        ends = torch.arange(1.0, side + 1)
        high = (covered * ends).amax(3)
        low = torch.minimum(side - (covered * ends.flip(0)).amax(3), high)
        return _odds(torch.cat([(low + high) / 2, high - low], dim=2) / side).log().sigmoid()


class Refine(nn.Module):
    """Moves boxes (B, Q, 4) by a step in their logits."""

    def forward(self, boxes: Tensor, step: Tensor) -> Tensor:
        return (step + _odds(boxes).log()).sigmoid()


def _odds(x: Tensor) -> Tensor:
    return x.clamp_min(_EDGE) / (1 - x).clamp_min(_EDGE)
