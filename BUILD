load("//tools/lint:sources.bzl", "lint_sources")

exports_files(["pyproject.toml"])

lint_sources()
