load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/rules:defs.bzl", "enginesmith_command")

enginesmith_command(
    name = "enginesmith",
    visibility = ["//visibility:public"],
    deps = ["//models"],
)

exports_files(["bazel"])

lint_sources()
