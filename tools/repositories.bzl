"""The external repositories that enginesmith needs, for WORKSPACE and for MODULE.bazel."""

load("//tools/conda:tool.bzl", "conda_tool")
load("//tools/python:environment.bzl", "python_environment")
load("//tools/rules:gpu.bzl", "gpu")
load("//tools/rules:hub_model.bzl", "hub_model")

# An environment, and the one that it is laid over.
_LAYERS = {layer: "python" for layer in ("autocast", "imx", "tensorrt", "trained", "triton", "trt10", "trt11", "winml")} | {"ultralytics": "imx"}

# For tests.
_MODELS = {
    "detr": ("facebook/detr-resnet-50", "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"),
    "minilm": ("sentence-transformers/all-MiniLM-L6-v2", "1110a243fdf4706b3f48f1d95db1a4f5529b4d41"),
    "resnet18": ("timm/resnet18.a1_in1k", "491b427b45c94c7fb0e78b5474cc919aff584bbf"),
}

def enginesmith_repositories(name = "enginesmith"):
    """Declares the repositories. Each is fetched only when a target needs it.

    Args:
      name: Unused; Bazel's convention for macros.
    """
    python_environment(name = "enginesmith_python", lock = Label("//third_party/python:main.lock"))
    for layer, base in _LAYERS.items():
        python_environment(
            name = "enginesmith_" + layer,
            base = "@enginesmith_{}//:lock.txt".format(base),
            lock = Label("//third_party/python:{}.lock".format(layer)),
        )
    python_environment(
        name = "enginesmith_imxconv",
        lock = Label("//third_party/python:imxconv.lock"),
        programs = ["imxconv-pt"],
    )
    conda_tool(name = "enginesmith_java", package = "openjdk", program = "java", version = "17")
    gpu(name = "enginesmith_gpu")
    conda_tool(name = "enginesmith_actionlint", program = "actionlint", version = "1.7.12")
    conda_tool(name = "enginesmith_buildifier", program = "buildifier", version = "8.5.1")
    for short, (repository, revision) in _MODELS.items():
        hub_model(name = "enginesmith_" + short, repository = repository, revision = revision)

repositories = module_extension(implementation = lambda _ctx: enginesmith_repositories())
