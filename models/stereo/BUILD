load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_binary", "py_package")
load("//tools/rules:defs.bzl", "enginesmith_model")

py_package(
    name = "stereo",
    data = glob(["weights/*"]),
    visibility = ["//tools/rules:model_users"],
    deps = ["//models/pipeline"],
)

enginesmith_model(
    name = "fast_foundationstereo",
    model = "stereo",
    prefix = "",
    visibility = ["//visibility:public"],
)

py_binary(
    name = "train",
    srcs = ["training/train.py"],
    deps = [":stereo"],
)

lint_sources()
