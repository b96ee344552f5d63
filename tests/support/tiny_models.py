"""Tiny transformers models with seeded weights, saved as users save theirs."""

import string
from pathlib import Path
from typing import Any

import torch
import transformers as hf

_LETTERS = string.ascii_lowercase + string.digits
_WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *_LETTERS, *(f"##{c}" for c in _LETTERS)]
_TEXT = {"vocab_size": len(_WORDS), "pad_token_id": 0}
_BERT = _TEXT | {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 32,
}
_RESNET = {
    "embedding_size": 8,
    "hidden_sizes": [8, 16],
    "depths": [1, 1],
    "id2label": {0: "cat", 1: "cup", 2: "rocket"},
}
_SEQ2SEQ = {
    "d_model": 32,
    "encoder_layers": 1,
    "decoder_layers": 1,
    "encoder_ffn_dim": 16,
    "decoder_ffn_dim": 16,
}
_SEQ2SEQ |= {"encoder_attention_heads": 2, "decoder_attention_heads": 2}


def save(kind: str, folder: Path) -> Path:
    torch.manual_seed(0)
    for part in _parts(kind):
        part.save_pretrained(folder / kind)
    return folder / kind


def _parts(kind: str) -> list[Any]:
    tokenizer = hf.BertTokenizer(vocab={word: index for index, word in enumerate(_WORDS)})
    if kind.startswith("Bert"):
        return [getattr(hf, kind)(hf.BertConfig(**_BERT, max_position_embeddings=48)), tokenizer]
    if kind == "gpt2":
        config = hf.GPT2Config(
            **_TEXT, n_embd=16, n_layer=1, n_head=2, n_positions=48, bos_token_id=2, eos_token_id=3
        )
        return [hf.GPT2LMHeadModel(config), tokenizer]
    if kind in ("Llama", "Mistral"):  # Rotary places and shared keys; the second has a window.
        special = {"num_key_value_heads": 1, "tie_word_embeddings": True, "initializer_range": 0.3}
        special |= {"sliding_window": 5} if kind == "Mistral" else {}
        config = getattr(hf, f"{kind}Config")(**_BERT, **special, bos_token_id=2, eos_token_id=3)
        tokenizer.chat_template = "{{ messages[0].content }} z"
        return [getattr(hf, f"{kind}ForCausalLM")(config), tokenizer]
    if kind == "mamba":
        config = hf.MambaConfig(**_TEXT, hidden_size=16, num_hidden_layers=1)
        return [hf.MambaForCausalLM(config), tokenizer]
    if kind == "bart":
        config = hf.BartConfig(**_SEQ2SEQ, **_TEXT, max_position_embeddings=24, init_std=0.3)
        model = hf.BartForConditionalGeneration(config)
        model.generation_config.update(forced_bos_token_id=9, no_repeat_ngram_size=2, num_beams=4)
        return [model, tokenizer]
    if kind == "t5":
        config = hf.T5Config(
            **_TEXT,
            d_model=16,
            d_kv=8,
            d_ff=32,
            num_layers=1,
            num_heads=2,
            decoder_start_token_id=0,
        )
        return [hf.T5ForConditionalGeneration(config), tokenizer]
    if kind == "resnet":
        processor = hf.ConvNextImageProcessor(size={"shortest_edge": 32})
        return [hf.ResNetForImageClassification(hf.ResNetConfig(**_RESNET)), processor]
    if kind == "detr":
        backbone = hf.ResNetConfig(**_RESNET, out_features=["stage2"])
        config = hf.DetrConfig(
            **_SEQ2SEQ, backbone_config=backbone, num_queries=12, num_labels=3, init_std=0.2
        )
        processor = hf.DetrImageProcessor(size={"shortest_edge": 64, "longest_edge": 96})
        return [hf.DetrForObjectDetection(config), processor]
    if kind == "trocr":
        seeing = hf.ViTConfig(**_BERT | {"num_hidden_layers": 1}, image_size=32, patch_size=16)
        writing = hf.TrOCRConfig(
            **_TEXT, d_model=16, decoder_layers=1, decoder_attention_heads=2, decoder_ffn_dim=16
        )
        both = hf.VisionEncoderDecoderConfig.from_encoder_decoder_configs(seeing, writing)
        return [
            hf.VisionEncoderDecoderModel(both),
            hf.ViTImageProcessor(size={"height": 32, "width": 32}),
            tokenizer,
        ]
    if kind == "wav2vec2":
        convs = {"conv_dim": [8, 8], "conv_stride": [20, 20], "conv_kernel": [20, 20]}
        return [
            hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(**_BERT, **convs, num_conv_pos_embeddings=4)),
            hf.Wav2Vec2FeatureExtractor(),
            tokenizer,
        ]
    tokens = {"bos_token_id": 2, "eos_token_id": 3, "decoder_start_token_id": 2}
    config = hf.WhisperConfig(**_SEQ2SEQ, **_TEXT, **tokens, max_source_positions=50)
    model = hf.WhisperForConditionalGeneration(config)
    model.generation_config = hf.GenerationConfig(
        **tokens,
        pad_token_id=0,
        lang_to_id={"<|en|>": 70, "<|de|>": 71},
        task_to_id={"transcribe": 72},
        forced_decoder_ids=[[1, None], [2, 72]],
        no_timestamps_token_id=76,
        suppress_tokens=[2, *range(70, 77)],
        begin_suppress_tokens=[3],
    )
    return [model, hf.WhisperFeatureExtractor(chunk_length=1), tokenizer]
