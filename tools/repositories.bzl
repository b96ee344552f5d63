"""The external repositories that enginesmith needs, for WORKSPACE and for MODULE.bazel."""

load("//tools/lint:conda_tool.bzl", "conda_tool")
load("//tools/python:environment.bzl", "python_environment")
load("//tools/rules:gpu.bzl", "gpu")
load("//tools/rules:hub_model.bzl", "hub_model")

def enginesmith_repositories(name = "enginesmith"):
    """Declares the repositories. Each is fetched only when a target needs it.

    Args:
      name: Unused; Bazel's convention for macros.
    """
    python_environment(name = "enginesmith_python", lock = Label("//third_party/python:main.lock"))
    for layer in ("autocast", "tensorrt", "winml"):
        python_environment(
            name = "enginesmith_" + layer,
            base = "@enginesmith_python//:lock.txt",
            lock = Label("//third_party/python:{}.lock".format(layer)),
        )
    gpu(name = "enginesmith_gpu")
    conda_tool(name = "enginesmith_actionlint", program = "actionlint", version = "1.7.12")
    conda_tool(name = "enginesmith_buildifier", program = "buildifier", version = "8.5.1")
    hub_model(
        name = "enginesmith_minilm",
        repository = "sentence-transformers/all-MiniLM-L6-v2",
        revision = "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
    )

repositories = module_extension(implementation = lambda _ctx: enginesmith_repositories())
