"""Collects the files that the linters read."""

_PATTERNS = ["*.py", "*.bzl", "*.bazel", "BUILD", "WORKSPACE"]

def lint_sources(name = "lint_sources"):
    """This package's code and that of every package below it. Each BUILD file calls it once.

    Args:
      name: The filegroup's name, the same in every package.
    """
    here = native.package_name()

    # The root has Bazel's own links and the user's outputs below it.
    patterns = ["**/" + pattern for pattern in _PATTERNS] if here else _PATTERNS
    below = native.subpackages(include = ["**"], allow_empty = True) if here else _TOP_FOLDERS
    native.filegroup(
        name = name,
        srcs = native.glob(patterns, allow_empty = True) + [
            "//{}:{}".format(here + "/" + child if here else child, name)
            for child in below
        ],
        visibility = ["//visibility:public"],
    )

_TOP_FOLDERS = ["common", "models", "runtime", "tests", "third_party", "tools", "trt"]
