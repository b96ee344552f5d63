load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_binary", "py_library", "py_test")

py_library(
    name = "support",
    srcs = glob(
        [
            "*.py",
            "example/*.py",
        ],
        exclude = [
            "*_test.py",
            "workspaces.py",
        ],
    ),
    data = glob(["data/**"]),
    visibility = ["//tools/benchmarks:__pkg__"],
    deps = [
        "//models",
        "//tools/cli",
    ],
)

[
    py_test(
        name = name,
        size = "large",
        srcs = [name + ".py"],
        data = data,
        deps = [
            ":support",
            "//common:testing",
        ],
    )
    for name, data in {
        "command_test": [],
        "hf_test": [],
        "mock_hub_test": [],
        "launcher_test": ["//tools:bazel"],
        "own_model_test": [],
        "stereo_input_test": [],
        "stereo_parity_test": [],
        "stereo_starter_test": ["//models/stereo:fp16"],
        "traps_test": [],
    }.items()
]

py_test(
    name = "large_model_test",
    size = "large",
    srcs = ["large_model_test.py"],
    tags = ["manual"],
    deps = [":support"],
)

py_binary(
    name = "workspaces",
    srcs = ["workspaces.py"],
)

lint_sources()
