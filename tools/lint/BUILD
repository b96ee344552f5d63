load("//tools/python:defs.bzl", "py_test")
load(":sources.bzl", "lint_sources")

_CODE = [
    "//:lint_sources",
    "//:pyproject.toml",
]

[
    py_test(
        name = linter + "_test",
        srcs = ["lint_test.py"],
        args = [linter.capitalize()],
        data = _CODE,
    )
    for linter in ("mypy", "ruff")
]

py_test(
    name = "buildifier_test",
    srcs = ["lint_test.py"],
    args = ["Buildifier"],
    data = _CODE + ["@enginesmith_buildifier//:buildifier"],
    env = {"BUILDIFIER": "$(rootpath @enginesmith_buildifier//:buildifier)"},
)

lint_sources()
