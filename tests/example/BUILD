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
