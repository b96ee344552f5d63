load("//common:layers.bzl", "layer")

layer(
    name = "export",
    deps = [
        "//common/evaluation",
        "//common/runners",
    ],
)
