load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_package")
load("//tools/rules:defs.bzl", "enginesmith_command")

py_package(
    name = "trt",
    test_deps = [
        "//common/graph:testing",
        "//common/planning",
    ],
    visibility = [
        "//:__pkg__",
        "//models:__subpackages__",
        "//runtime:__pkg__",
        "//tests:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = ["//common/report"],
)

enginesmith_command(
    name = "build",
    words = ["build"],
)

enginesmith_command(
    name = "compare",
    words = ["check"],
)

lint_sources()
