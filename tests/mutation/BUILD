load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_library", "py_test")

py_library(
    name = "mutation",
    srcs = glob(
        ["*.py"],
        exclude = ["*_test.py"],
    ),
    visibility = ["//tools/benchmarks:__pkg__"],
    deps = ["//tests:support"],
)

py_test(
    name = "mutation_test",
    size = "large",
    srcs = ["mutation_test.py"],
    deps = [":mutation"],
)

py_test(
    name = "large_inputs_test",
    size = "enormous",
    srcs = ["mutation_test.py"],
    env = {"LARGE": "1"},
    tags = ["manual"],
    deps = [":mutation"],
)

lint_sources()
