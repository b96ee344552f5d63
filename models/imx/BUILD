load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_package")
load("//tools/rules:defs.bzl", "enginesmith_command")
load(":environment.bzl", "CONVERTER", "QUANTISER")

# A user's recipe imports the API.
py_package(
    name = "imx",
    visibility = ["//tools/rules:model_users"],
    deps = ["//:api"],
)

config_setting(
    name = "no_agpl",
    define_values = {"enginesmith_ultralytics": "off"},
    visibility = ["//visibility:public"],
)

enginesmith_command(
    name = "export",
    environment = QUANTISER,
    tools = CONVERTER,
    visibility = ["//visibility:public"],
    words = [
        "export",
        "imx",
    ],
    deps = [":imx"],
)

lint_sources()
