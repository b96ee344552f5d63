load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_library")

exports_files([
    "LICENSE",
    "README.md",
    "py.typed",
    "pyproject.toml",
])

filegroup(
    name = "manual",
    srcs = glob(["docs/*.md"]) + [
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

# `import enginesmith`: the Python API.
py_library(
    name = "enginesmith",
    srcs = [
        "__init__.py",
        "api.py",
    ],
    visibility = ["//visibility:public"],
    deps = ["//models/pipeline"],
)

lint_sources()
