load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_library", "py_package", "py_test")

py_package(
    name = "runtime",
    exclude = ["mocks/*.py"],
    test_deps = [":mocks"],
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
    name = "mocks",
    srcs = glob(["mocks/*.py"]),
    visibility = [
        "//models/pipeline:__pkg__",
        "//tests:__pkg__",
    ],
    deps = [
        ":runtime",
        "//common/graph:testing",
    ],
)

# The same test as for TensorRT-RTX, with the bindings of full TensorRT.
[
    py_test(
        name = "mock_tensorrt_{}_test".format(major),
        srcs = ["gpu/mock_tensorrt_test.py"],
        env = {"TENSORRT_MAJOR": major},
        environment = "@enginesmith_trt{}//:lock.txt".format(major),
        deps = [":mocks"],
    )
    for major in ("10", "11")
]

lint_sources()
