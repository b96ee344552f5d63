load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_library")

# The pipeline, and every model.
py_library(
    name = "models",
    visibility = [
        "//:__pkg__",
        "//tests:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = ["//models/" + folder for folder in subpackages(include = ["*"])],
)

lint_sources()
