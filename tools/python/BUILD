load("//tools/lint:sources.bzl", "lint_sources")

alias(
    name = "environment",
    actual = select({
        "//tools/rules:tensorrt": "@enginesmith_tensorrt//:lock.txt",
        "//conditions:default": "@enginesmith_python//:lock.txt",
    }),
    visibility = ["//visibility:public"],
)

lint_sources()
