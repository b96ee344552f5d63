load("//common:layers.bzl", "layer")

layer(
    name = "vision",
    deps = [
        "//common/gates",
        "//common/inputs",
    ],
)
