load("//common:layers.bzl", "layer")

layer(
    name = "report",
    data = glob(["page/*.html"]),
    deps = [
        "//common/export",
        "//common/precision",
    ],
)
