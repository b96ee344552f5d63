load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_library", "py_package")

package(default_visibility = [
    "//:__pkg__",
    "//models:__subpackages__",
    "//tests:__subpackages__",
    "//tools:__subpackages__",
    "//trt:__subpackages__",
])

py_package(
    name = "common",
    data = ["page/report.html"],
    exclude = ["testing.py"],
    test_deps = [":testing"],
)

py_library(
    name = "testing",
    srcs = ["testing.py"],
    deps = [":common"],
)

lint_sources()
