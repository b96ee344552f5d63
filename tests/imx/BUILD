load("//models/imx:environment.bzl", "CONVERTER", "QUANTISER")
load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_library", "py_test")

py_library(
    name = "support",
    srcs = glob(
        ["*.py"],
        exclude = ["*_test.py"],
    ),
    visibility = [
        "//tests/yolo:__pkg__",
        "//tools/benchmarks:__pkg__",
    ],
    deps = ["//tests:support"],
)

py_test(
    name = "export_test",
    size = "large",
    srcs = ["export_test.py"],
    environment = QUANTISER,
    tools = CONVERTER,
    deps = [":support"],
)

# Each shard has an hour. They take turns, since one uses every core.
py_test(
    name = "yolo_test",
    size = "enormous",
    srcs = ["yolo_test.py"],
    environment = QUANTISER,
    shard_count = 4,
    tags = [
        "exclusive",
        "manual",
    ],
    tools = CONVERTER,
    deps = [":support"],
)

py_test(
    name = "resnet_test",
    size = "enormous",
    srcs = ["resnet_test.py"],
    data = [
        "@enginesmith_resnet18//:files",
        "@enginesmith_resnet18//:model/config.json",
    ],
    env = {"RESNET_CONFIG": "$(rootpath @enginesmith_resnet18//:model/config.json)"},
    environment = QUANTISER,
    tags = ["manual"],
    tools = CONVERTER,
    deps = [":support"],
)

lint_sources()
