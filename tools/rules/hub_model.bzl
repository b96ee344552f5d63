"""A Hugging Face model, fetched before the build so that no action needs the network."""

load("//tools/python:environment.bzl", "python_of", "run_step")

_DOWNLOAD = """
import sys, huggingface_hub
huggingface_hub.snapshot_download(
    sys.argv[1], revision=sys.argv[2], local_dir="model",
    allow_patterns=["*.json", "*.model", "*.safetensors", "*.txt"], ignore_patterns=["*/*"],
)
"""
_BUILD = """
filegroup(name = "files", srcs = glob(["model/*"]), visibility = ["//visibility:public"])

exports_files(["model/config.json"])
"""

def _hub_model(ctx):
    if len(ctx.attr.revision) != 40:
        fail("revision must be a whole commit hash, so that the model cannot change")
    python = python_of(ctx, ctx.attr._environment)
    run_step(ctx, "Downloading " + ctx.attr.repository, [python, "-c", _DOWNLOAD, ctx.attr.repository, ctx.attr.revision])
    ctx.delete("model/.cache")
    ctx.file("BUILD", _BUILD, executable = False)

hub_model = repository_rule(
    implementation = _hub_model,
    doc = "`:files` are the model's files, in the folder of `:model/config.json`.",
    attrs = {
        "repository": attr.string(mandatory = True),
        "revision": attr.string(mandatory = True),
        "_environment": attr.label(default = "@enginesmith_python//:lock.txt"),
    },
)
