load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_package")
load("//tools/rules:defs.bzl", "enginesmith_model")

py_package(
    name = "hf",
    data = glob(["bundled/*"]),
    visibility = ["//tools/rules:model_users"],
    deps = ["//models/pipeline"],
)

# `:export` takes any model; the other targets are those of a small pinned one.
enginesmith_model(
    name = "minilm",
    artifact_args = ["--model=$(location @enginesmith_minilm//:model/config.json)"],
    artifact_data = [
        "@enginesmith_minilm//:files",
        "@enginesmith_minilm//:model/config.json",
    ],
    model = "hf",
    prefix = "",
    visibility = ["//visibility:public"],
)

lint_sources()
