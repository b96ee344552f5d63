load("//models/imx:environment.bzl", "CONVERTER", "QUANTISER")
load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_library", "py_test")

py_library(
    name = "support",
    srcs = glob(
        ["*.py"],
        exclude = ["*_test.py"],
    ),
    visibility = ["//tools/benchmarks:__pkg__"],
    deps = ["//tests:support"],
)

[
    py_test(
        name = name,
        size = size,
        srcs = [name + ".py"],
        environment = QUANTISER,
        tags = tags,
        tools = CONVERTER,
        deps = [":support"],
    )
    for name, size, tags in (
        ("export_test", "large", []),
        (
            "yolo_test",
            "enormous",
            ["manual"],
        ),
    )
]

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
