load("//common:layers.bzl", "layer")

layer(
    name = "report",
    data = ["page/report.html"],
    deps = [
        "//common/export",
        "//common/precision",
    ],
)
