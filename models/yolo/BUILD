load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_package")
load("//tools/rules:defs.bzl", "enginesmith_command")

py_package(
    name = "yolo",
    visibility = ["//tools/rules:model_users"],
    deps = ["//models/pipeline"],
)

# Only the export installs Ultralytics.
enginesmith_command(
    name = "export",
    environment = "@enginesmith_ultralytics//:lock.txt",
    visibility = ["//visibility:public"],
    words = [
        "export",
        "yolo",
    ],
    deps = [":yolo"],
)

[
    enginesmith_command(
        name = words[0],
        visibility = ["//visibility:public"],
        words = words,
        deps = [":yolo"],
    )
    for words in (
        [
            "run",
            "yolo",
        ],
        ["eval"],
    )
]

lint_sources()
