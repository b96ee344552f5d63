load("//common:layers.bzl", "layer")
load("//tools/python:defs.bzl", "py_library")

layer(
    name = "graph",
    exclude = ["testing.py"],
    test_deps = [":testing"],
    deps = ["//common/base"],
)

py_library(
    name = "testing",
    srcs = ["testing.py"],
    visibility = ["//:__subpackages__"],
    deps = [":graph"],
)
