load("//common:layers.bzl", "layer")

layer(
    name = "precision",
    test_deps = ["//common/graph:testing"],
    deps = [
        "//common/gates",
        "//common/inputs",
        "//common/runners",
    ],
)
