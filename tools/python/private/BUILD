load("//tools/lint:sources.bzl", "lint_sources")

exports_files([
    "launcher.sh",
    "run_tests.py",
])

lint_sources()
