load("//common:layers.bzl", "layer")

layer(
    name = "planning",
    test_deps = ["//common/graph:testing"],
    deps = ["//common/quantisation"],
)
