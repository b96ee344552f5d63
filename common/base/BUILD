load("//common:layers.bzl", "layer")

layer(
    name = "base",
)
