load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_library", "py_test")

py_library(
    name = "support",
    srcs = glob(
        ["*.py"],
        exclude = ["*_test.py"],
    ),
    visibility = ["//tools/benchmarks:__pkg__"],
    deps = ["//tests/imx:support"],
)

[
    py_test(
        name = name,
        size = size,
        srcs = [name + ".py"],
        environment = "@enginesmith_ultralytics//:lock.txt",
        tags = tags,
        deps = [":support"],
    )
    for name, size, tags in (
        ("export_test", "large", []),
        (
            "families_test",
            "enormous",
            ["manual"],
        ),
    )
]

lint_sources()
