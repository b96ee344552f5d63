"""PP-DocLayoutV3 with seeded weights. They find no layout, but their proposals do not tie."""

from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

from enginesmith.models.doclayout.bundled import bundled_pages
from enginesmith.models.doclayout.conventions import SIDE
from enginesmith.models.doclayout.pages import network_input

_STAGES = [16, 16, 32, 32]
TINY: dict[str, Any] = {
    "backbone_config": {
        "model_type": "hgnet_v2",
        "stem_channels": [3, 8, 8],
        "stage_in_channels": [8, *_STAGES[:3]],
        "stage_mid_channels": [8] * 4,
        "stage_out_channels": _STAGES,
        "hidden_sizes": _STAGES,
        "stage_num_blocks": [1] * 4,
        "stage_numb_of_layers": [1] * 4,
        "out_features": ["stage1", "stage2", "stage3", "stage4"],
    },
    "encoder_in_channels": _STAGES[1:],
    "x4_feat_dim": _STAGES[0],
    "decoder_in_channels": [32] * 3,
    "mask_feature_channels": [8, 8],
    "num_prototypes": 8,
    "num_queries": 24,
    "decoder_layers": 2,
    **dict.fromkeys(["encoder_hidden_dim", "d_model", "encoder_ffn_dim", "decoder_ffn_dim"], 32),
    **dict.fromkeys(["encoder_attention_heads", "decoder_attention_heads"], 2),
}


def write_model(
    folder: Path, classes: int = 25, unit_gains: bool = True, doubt: float = 0, **sizes: Any
) -> Path:
    """He-normal convolutions, and norms whose statistics are those of one page.

    Such a network magnifies every rounding, layer by layer. At full depth FP16 is out of reach
    unless the encoder's norms keep the small gains that transformers starts them with.
    Nearly every query scores as a region, unless `doubt` is taken off the logits.
    """
    torch.manual_seed(0)
    names = {index: f"class {index}" for index in range(classes)}
    config = transformers.PPDocLayoutV3Config(id2label=names, **sizes)
    model = transformers.PPDocLayoutV3ForObjectDetection(config).eval()
    for part in model.modules():
        if isinstance(part, nn.Conv2d):
            nn.init.kaiming_normal_(part.weight)
        elif isinstance(part, nn.Linear) and part.out_features == classes:
            part.bias.data -= doubt
        elif hasattr(part, "running_var"):
            if unit_gains:
                nn.init.ones_(part.weight)
            part.register_forward_pre_hook(_take_statistics)
    with torch.no_grad():
        model(torch.tensor(network_input(next(bundled_pages()).pixels, SIDE, SIDE)[None]))
    model.save_pretrained(folder)
    return folder


def _take_statistics(norm: Any, inputs: tuple[torch.Tensor]) -> None:
    norm.running_mean.copy_(inputs[0].mean((0, 2, 3)))
    norm.running_var.copy_(inputs[0].var((0, 2, 3)))
