load("//tools/python:defs.bzl", "py_test")
load(":sources.bzl", "lint_sources")

_CODE = [
    "//:lint_sources",
    "//:pyproject.toml",
]

[
    py_test(
        name = linter + "_test",
        size = "large",
        srcs = ["lint_test.py"],
        args = [linter.capitalize()],
        data = _CODE,
    )
    for linter in ("mypy", "ruff")
]

[
    py_test(
        name = linter + "_test",
        srcs = ["lint_test.py"],
        args = [linter.capitalize()],
        data = files + ["@enginesmith_{0}//:{0}".format(linter)],
        env = {linter.upper(): "$(rootpath @enginesmith_{0}//:{0})".format(linter)},
    )
    for linter, files in (
        (
            "actionlint",
            ["//:workflows"],
        ),
        ("buildifier", _CODE),
    )
]

lint_sources()
