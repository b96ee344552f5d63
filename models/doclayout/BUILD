load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_package")
load("//tools/rules:defs.bzl", "enginesmith_model")

py_package(
    name = "doclayout",
    visibility = ["//tools/rules:model_users"],
    deps = ["//models/pipeline"],
)

# The artifacts download the published weights, so `//...` leaves them out.
enginesmith_model(
    name = "pp_doclayoutv3",
    model = "doclayout",
    prefix = "",
    tags = [
        "manual",
        "requires-network",
    ],
    visibility = ["//visibility:public"],
)

lint_sources()
