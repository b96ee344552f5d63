load("//common:layers.bzl", "layer")

layer(
    name = "delivery",
    deps = ["//common/report"],
)
