"""Takes well-known hub models through to an engine, and prints a table of the results."""

import argparse
from collections.abc import Iterator

from enginesmith.tools.benchmarks import measuring
from enginesmith.tools.benchmarks.measuring import Row, enginesmith

MODELS = (
    "microsoft/resnet-50",
    "timm/resnet18.a1_in1k",
    "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "distilbert/distilbert-base-cased-distilled-squad",
    "distilbert/distilgpt2",
    "google/flan-t5-small",
    "openai/whisper-tiny",
    "facebook/dinov2-small",
    "google/vit-base-patch16-224",
    "facebook/detr-resnet-50",
)


def rows() -> Iterator[Row]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    for model in parser.parse_args().models:
        with measuring.scratch_folder() as folder:
            report = enginesmith("export", "hf", "-m", model, "-o", folder / "m.onnx").report
        (exported, *_), (half, *own, _) = (gate["figures"] for gate in report["gates"][:2])
        figures = (f"{f['metric']} {f['value']:.2g} {f['unit']}".strip() for f in own)
        memory = report["engine"]["weight_bytes"] + report["engine"]["activation_bytes"]
        yield {
            "model": model,
            "ONNX error": f"{exported['value']:.1e}",
            "FP16 error": f"{half['value']:.1e}",
            "in the task's unit": ", ".join(figures),
            "FP16 share": f"{report['precision']['fp16_share']:.1%}",
            "engine MB": round(memory / 1e6),
        }


if __name__ == "__main__":
    measuring.show(rows())
