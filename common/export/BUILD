load("//common:layers.bzl", "layer")

layer(
    name = "export",
    deps = [
        "//common/gates",
        "//common/inputs",
        "//common/runners",
    ],
)
