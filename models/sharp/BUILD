load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_package")
load("//tools/rules:defs.bzl", "enginesmith_model")

py_package(
    name = "sharp",
    test_data = ["sideways.HEIC"],
    visibility = ["//tools/rules:model_users"],
    deps = ["//models/pipeline"],
)

# The artifacts download the published checkpoint, so `//...` leaves them out.
enginesmith_model(
    name = "sharp_graph",
    model = "sharp",
    prefix = "",
    tags = [
        "manual",
        "requires-network",
    ],
    visibility = ["//visibility:public"],
)

lint_sources()
