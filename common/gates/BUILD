load("//common:layers.bzl", "layer")

layer(
    name = "gates",
    test_deps = ["//common/graph:testing"],
    deps = ["//common/runners"],
)
