"""Cached generation on a CPU: our graphs in ONNX Runtime, beside PyTorch and Optimum's export."""

import argparse
import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from enginesmith.models.hf import media
from enginesmith.tools.benchmarks import measuring
from enginesmith.tools.benchmarks.measuring import Row

MODELS = {  # The task, and the end of the peers' class
    "distilbert/distilgpt2": ("text-generation", "CausalLM"),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ("text-generation", "CausalLM"),
    "google/flan-t5-small": ("text2text-generation", "Seq2SeqLM"),
    "openai/whisper-tiny": ("automatic-speech-recognition", "SpeechSeq2Seq"),
}
_CONTENDER = Path(__file__).with_name("generation_contender.py")


def _timed(python: str | Path, *words: str | Path) -> dict[str, Any]:
    try:
        output = measuring.measure([python, "-P", _CONTENDER, *words]).output
    except measuring.ContenderError as error:
        return {"failure": str(error).strip().splitlines()[-1][:80]}
    return dict(json.loads(output.splitlines()[-1]))


def rows() -> Iterator[Row]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    optimum = measuring.peer_python("WINML_LOCK")
    for name in parser.parse_args().models:
        task, kind = MODELS[name]
        with measuring.scratch_folder() as folder:
            flags = f"--task={task}-with-past", "--until=onnx", "--skip-check"
            measuring.enginesmith("export", "hf", "-m", name, *flags, "-o", folder / "m.onnx")
            sounds = [folder / "sounds.npz"] if kind == "SpeechSeq2Seq" else []
            for file in sounds:
                np.savez(file, *(wave for _, wave in media.sounds((), 16000)))
            base = _timed(sys.executable, "pytorch", name, kind, *sounds)
            ours = _timed(sys.executable, "enginesmith", folder / "m.report.json", kind, *sounds)
            theirs = _timed(optimum, "optimum", name, kind, *sounds)
        row: Row = {"model": name, "timed": "a transcript" if sounds else "a step at 256 tokens"}
        row["PyTorch, ms"] = base.get("failure") or f"{1000 * base['seconds']:.0f}"
        for tool, result in (("ours", ours), ("Optimum", theirs)):
            ratio = result.get("seconds", np.nan) / base.get("seconds", np.nan)
            differs = "texts" in result and result["texts"] != base.get("texts")
            remark = ", other words" if differs else ""
            row[f"{tool} / PyTorch"] = result.get("failure") or f"{ratio:.2f}{remark}"
        yield row


if __name__ == "__main__":
    measuring.show(rows())
