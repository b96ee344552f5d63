load("//tools/lint:sources.bzl", "lint_sources")

alias(
    name = "environment",
    actual = "@enginesmith_python//:lock.txt",
    visibility = ["//visibility:public"],
)

lint_sources()
