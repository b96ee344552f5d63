load("//tools/lint:sources.bzl", "lint_sources")

# A package of `common` is visible to those after it in layers.bzl, and to these.
package_group(
    name = "users",
    packages = [
        "//",
        "//models/...",
        "//runtime/...",
        "//tests/...",
        "//tools/...",
        "//trt/...",
    ],
)

lint_sources()
