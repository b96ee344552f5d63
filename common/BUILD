load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_package")

py_package(
    name = "common",
    visibility = ["//visibility:public"],
)

lint_sources()
