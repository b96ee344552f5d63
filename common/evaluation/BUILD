load("//common:layers.bzl", "layer")

layer(
    name = "evaluation",
    deps = ["//common/vision"],
)
