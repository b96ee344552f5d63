load("//tools/lint:sources.bzl", "lint_sources")

lint_sources()
