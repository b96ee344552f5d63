load("//common:layers.bzl", "layer")

layer(
    name = "quantisation",
    test_deps = ["//common/graph:testing"],
    deps = ["//common/precision"],
)
