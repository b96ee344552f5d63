load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_library", "py_package")

py_package(
    name = "recipes",
    visibility = ["//:__pkg__"],
    deps = ["//models:pipeline"],
)

# A user's recipe imports the API.
py_library(
    name = "custom",
    visibility = ["//tools/rules:model_users"],
    deps = ["//:enginesmith"],
)

lint_sources()
