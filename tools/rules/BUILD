load("@enginesmith_gpu//:gpu.bzl", "HAS_GPU", "HAS_RTX_GPU")
load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/rules/private:command.bzl", "command")

package(default_visibility = ["//visibility:public"])

# Who may import a model: the command, the tests and other workspaces, but never a sibling.
package_group(
    name = "model_users",
    includes = [":all_models"],
    packages = [
        "-//common/...",
        "-//models/...",
        "-//runtime/...",
        "-//trt/...",
        "public",
    ],
)

package_group(
    name = "all_models",
    packages = ["//models"],
)

# The command with no model in it.
command(name = "enginesmith")

[
    config_setting(
        name = backend,
        define_values = {"enginesmith_backend": backend},
    )
    for backend in ("tensorrt", "trtexec")
]

config_setting(
    name = "gpu_required",
    define_values = {"enginesmith_gpu": "required"},
)

# Every platform has `:nothing` and none has `:a_gpu`, so a test that asks for that is skipped.
constraint_setting(
    name = "hardware",
    default_constraint_value = ":nothing",
)

constraint_value(
    name = "nothing",
    constraint_setting = ":hardware",
)

constraint_value(
    name = "a_gpu",
    constraint_setting = ":hardware",
)

# What a GPU test asks for: nothing, if this machine can run the configuration's engines.
alias(
    name = "gpu_for_engines",
    actual = select({
        ":tensorrt": ":nothing" if HAS_GPU else ":a_gpu",
        ":trtexec": ":nothing" if HAS_GPU else ":a_gpu",
        "//conditions:default": ":nothing" if HAS_RTX_GPU else ":a_gpu",
    }),
)

alias(
    name = "any_gpu",
    actual = ":nothing" if HAS_GPU else ":a_gpu",
)

lint_sources()
