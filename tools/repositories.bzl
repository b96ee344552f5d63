"""The external repositories that enginesmith needs, for WORKSPACE and for MODULE.bazel."""

load("//tools/lint:conda_tool.bzl", "conda_tool")
load("//tools/python:environment.bzl", "python_environment")

def enginesmith_repositories(name = "enginesmith"):
    """Declares the repositories. Each is fetched only when a target needs it.

    Args:
      name: Unused; Bazel's convention for macros.
    """
    python_environment(
        name = "enginesmith_python",
        lock = Label("//third_party/python:main.lock"),
    )
    conda_tool(name = "enginesmith_buildifier", program = "buildifier", version = "8.5.1")

repositories = module_extension(implementation = lambda _ctx: enginesmith_repositories())
