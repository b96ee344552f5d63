load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_library", "py_package")

py_package(
    name = "pipeline",
    test_deps = ["//common:testing"],
    visibility = [
        "//:__pkg__",
        "//models:__subpackages__",
        "//tests:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//common",
        "//trt",
    ],
)

# Every folder below is a model.
py_library(
    name = "models",
    visibility = [
        "//tests:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = ["//models/" + folder for folder in subpackages(include = ["*"])],
)

lint_sources()
