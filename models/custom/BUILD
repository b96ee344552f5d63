load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_package")

# A user's recipe imports the API.
py_package(
    name = "custom",
    visibility = ["//tools/rules:model_users"],
    deps = ["//:api"],
)

lint_sources()
