load("//common:layers.bzl", "layer")

layer(
    name = "runners",
    test_deps = ["//common/graph:testing"],
    deps = ["//common/graph"],
)
