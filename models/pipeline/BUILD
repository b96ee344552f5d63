load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_package")

py_package(
    name = "pipeline",
    test_deps = [
        "//common/graph:testing",
        "//runtime:mocks",
    ],
    visibility = [
        "//:__pkg__",
        "//models:__subpackages__",
        "//tests:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//common/planning",
        "//runtime",
    ],
)

lint_sources()
