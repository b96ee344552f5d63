load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_binary", "py_library", "py_test")

py_library(
    name = "support",
    srcs = glob(
        [
            "support/*.py",
            "example/*.py",
        ],
    ),
    data = glob(["data/**"]),
    visibility = [
        "//tests/imx:__pkg__",
        "//tests/mutation:__pkg__",
        "//tests/yolo:__pkg__",
        "//tools/benchmarks:__pkg__",
    ],
    deps = [
        "//common/graph:testing",
        "//models",
        "//runtime:mocks",
        "//tools/cli",
    ],
)

_MANUAL = [
    "deploy/browser_test",
    "graphs/large_model_test",
    "graphs/onnx_nodes_test",
    "models/sharp_fp16_test",
    "models/sharp_full_test",
    "models/stereo_int8_test",
]

_WITH_A_RULE = [
    "deploy/gpu_test",
    "deploy/hand_over_test",
    "deploy/triton_test",
    "graphs/trained_models_test",
    "models/detr_test",
    "project/manual_test",
]

_DATA = {
    "models/stereo_starter_test": ["//models/stereo:fp16"],
    "project/launcher_test": ["//tools:bazel"],
    "project/tutorial_test": ["//:manual"],
    "project/wheel_test": [
        "//:LICENSE",
        "//:README.md",
        "//:light.txt",
        "//:lint_sources",
        "//:py.typed",
        "//:pyproject.toml",
    ],
}

py_test(
    name = "deploy/hand_over_test",
    size = "large",
    srcs = ["deploy/hand_over_test.py"],
    environment = "@enginesmith_trt10//:lock.txt",
    deps = [":support"],
)

py_test(
    name = "deploy/gpu_test",
    size = "large",
    srcs = ["deploy/gpu_test.py"],
    tags = [
        "gpu",
        "resources:gpu:1",
    ],
    target_compatible_with = ["//tools/rules:any_gpu"],
    deps = [":support"],
)

py_test(
    name = "models/detr_test",
    srcs = ["models/detr_test.py"],
    data = [
        "@enginesmith_detr//:files",
        "@enginesmith_detr//:model/config.json",
    ],
    env = {"DETR_CONFIG": "$(rootpath @enginesmith_detr//:model/config.json)"},
    deps = ["//common/vision"],
)

_IN_THE_README = ["//tools:enginesmith"] + [
    "//models/{}:export".format(model)
    for model in ("doclayout", "hf", "imx", "sharp", "stereo", "yolo")
]

# They cannot be the test's data, since one tree of runfiles has one Python environment.
genrule(
    name = "readme_targets",
    srcs = _IN_THE_README,
    outs = ["readme_targets.txt"],
    cmd = "echo {} >$@".format(" ".join(_IN_THE_README)),
)

py_test(
    name = "project/manual_test",
    srcs = ["project/manual_test.py"],
    data = [
        ":readme_targets",
        "//:manual",
        "//models/stereo:fp16",
    ],
    deps = [":support"],
)

py_binary(
    name = "workspaces",
    srcs = ["project/workspaces.py"],
)

py_binary(
    name = "installs",
    srcs = ["project/installs.py"],
    tags = ["manual"],
    deps = [":support"],
)

py_test(
    name = "graphs/trained_models_test",
    size = "large",
    srcs = ["graphs/trained_models_test.py"],
    environment = "@enginesmith_trained//:lock.txt",
    tags = ["manual"],
    deps = [":support"],
)

py_test(
    name = "deploy/triton_test",
    size = "large",
    srcs = ["deploy/triton_test.py"],
    environment = "@enginesmith_triton//:lock.txt",
    tags = ["manual"],
    deps = [":support"],
)

# Every other test file.
[
    py_test(
        name = name,
        size = "enormous" if name in _MANUAL else "large",
        srcs = [name + ".py"],
        data = _DATA.get(name, []),
        tags = ["manual"] if name in _MANUAL else [],
        deps = [":support"],
    )
    for name in [file.removesuffix(".py") for file in glob(["*/*_test.py"])]
    if name not in _WITH_A_RULE
]

lint_sources()
