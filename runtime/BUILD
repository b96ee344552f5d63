load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_library", "py_package")

py_package(
    name = "runtime",
    exclude = ["mock_gpu.py"],
    test_deps = [":mock_gpu"],
    visibility = [
        "//:__pkg__",
        "//models:__subpackages__",
        "//tests:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//common/delivery",
        "//trt",
    ],
)

py_library(
    name = "mock_gpu",
    srcs = ["mock_gpu.py"],
    visibility = ["//tests:__pkg__"],
    deps = [
        ":runtime",
        "//common/graph:testing",
    ],
)

lint_sources()
