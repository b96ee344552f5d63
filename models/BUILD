load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_library")

# `enginesmith.load`. It finds the models that a target has, and depends on none.
py_library(
    name = "load",
    srcs = ["load.py"],
    visibility = [
        "//:__pkg__",
        "//tools/cli:__pkg__",
    ],
    deps = ["//runtime"],
)

# The pipeline, and every model.
py_library(
    name = "models",
    visibility = [
        "//:__pkg__",
        "//tests:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [":load"] + ["//models/" + folder for folder in subpackages(include = ["*"])],
)

lint_sources()
