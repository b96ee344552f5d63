load("//common:layers.bzl", "layer")

layer(
    name = "inputs",
    deps = ["//common/base"],
)
