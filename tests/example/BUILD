load("@enginesmith//tools/rules:defs.bzl", "enginesmith_model", "enginesmith_onnx")

enginesmith_onnx(
    name = "norm",
    src = "model.onnx",
    budget = "0.002",
    samples = glob(["*.npz"]),
)

enginesmith_model(
    name = "edges",
    args = ["$(location edges.py):recipe"],
    data = ["edges.py"],
    engine_args = ["--axis=batch=1:4:16"],
)

enginesmith_onnx(
    name = "small_norm",
    src = "model.onnx",
    precision = "int8",
    samples = glob(["*.npz"]),
)

enginesmith_model(
    name = "wide_edges",
    args = [
        "$(location edges.py):recipe",
        "--limit=worst_level=16",
    ],
    data = ["edges.py"],
    precision = "bf16",
)

enginesmith_model(
    name = "pair",
    args = ["$(location pair.py):recipe"],
    data = ["pair.py"],
)
