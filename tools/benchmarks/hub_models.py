"""Takes well-known hub models through to an engine, and prints a table of the results."""

import argparse
import json
import sys
import tempfile

from enginesmith.tools.benchmarks.measuring import ENGINESMITH, ContenderError, header, measure, row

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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    failures = 0
    header("model", "ONNX error", "FP16 error", "in the task's unit", "FP16 share", "engine MB")
    for model in parser.parse_args().models:
        try:
            with tempfile.TemporaryDirectory() as folder:
                done = measure(
                    [*ENGINESMITH, "export", "hf", "-m", model, "-o", f"{folder}/m.onnx", "--json"]
                )
        except ContenderError as error:
            print(error, file=sys.stderr)
            row([model, "fails", *[""] * 4])
            failures += 1
            continue
        report = json.loads(done.output)
        (exported, *_), (half, *own, _) = (gate["figures"] for gate in report["gates"][:2])
        unit = ", ".join(f"{f['metric']} {f['value']:.2g} {f['unit']}".strip() for f in own)
        memory = (report["engine"]["weight_bytes"] + report["engine"]["activation_bytes"]) / 1e6
        share = f"{report['precision']['fp16_share']:.1%}"
        row(
            [
                model,
                f"{exported['value']:.1e}",
                f"{half['value']:.1e}",
                unit,
                share,
                f"{memory:.0f}",
            ]
        )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
