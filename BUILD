load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_library")

exports_files([
    "LICENSE",
    "README.md",
    "light.txt",
    "py.typed",
    "pyproject.toml",
])

filegroup(
    name = "manual",
    srcs = glob(["docs/*.md"]) + [
        "CHANGELOG.md",
        "CONTRIBUTING.md",
        "README.md",
        "//third_party:README.md",
    ],
    visibility = ["//tests:__pkg__"],
)

filegroup(
    name = "workflows",
    srcs = glob([".github/workflows/*.yml"]),
    visibility = ["//tools/lint:__pkg__"],
)

# `import enginesmith`: the Python API, with every model for `predict`.
py_library(
    name = "enginesmith",
    visibility = ["//visibility:public"],
    deps = [
        ":api",
        "//models",
    ],
)

# The same with no model, for the recipes that a model's package runs.
py_library(
    name = "api",
    srcs = [
        "__init__.py",
        "api.py",
    ],
    visibility = ["//models:__subpackages__"],
    deps = [
        "//models:load",
        "//models/pipeline",
    ],
)

lint_sources()
