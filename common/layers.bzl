"""The order of the packages. Each may import only those before it."""

load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_package")

_LAYERS = ["base", "inputs", "graph", "runners", "gates", "vision", "evaluation", "export", "precision", "quantisation", "planning", "report", "delivery"]

def layer(name, **kwargs):
    """A `py_package` that only later packages, and the code outside `common`, can depend on.

    Args:
      name: The folder's name.
      **kwargs: Passed to `py_package`.
    """
    later = _LAYERS[_LAYERS.index(name) + 1:]
    visibility = ["//common/{}:__pkg__".format(other) for other in later] + ["//common:users"]
    py_package(name = name, visibility = visibility, **kwargs)
    lint_sources()
