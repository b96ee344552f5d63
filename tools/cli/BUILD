load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_package")

# Holds no model, so that a change to one model rebuilds no other.
py_package(
    name = "cli",
    visibility = [
        "//tests:__subpackages__",
        "//tools:__subpackages__",
    ],
    deps = [
        "//models:load",
        "//models/pipeline",
        "//trt",
    ],
)

lint_sources()
