load("//common:layers.bzl", "layer")

layer(
    name = "gates",
    deps = ["//common/runners"],
)
