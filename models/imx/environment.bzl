"""What an IMX500 export runs with. Only the targets that name these install them."""

# For a target's `environment`.
QUANTISER = select({
    Label("//models/imx:no_agpl"): Label("@enginesmith_imx//:lock.txt"),
    "//conditions:default": Label("@enginesmith_ultralytics//:lock.txt"),
})

# For its `tools`.
CONVERTER = {
    Label("@enginesmith_imxconv//:imxconv-pt"): "ENGINESMITH_IMXCONV",
    Label("@enginesmith_java//:java"): "ENGINESMITH_JAVA",
}
