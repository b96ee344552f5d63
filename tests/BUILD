load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_binary", "py_library", "py_test")

py_library(
    name = "support",
    srcs = glob(
        [
            "*.py",
            "example/*.py",
        ],
        exclude = [
            "*_test.py",
            "installs.py",
            "workspaces.py",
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

[
    py_test(
        name = name,
        size = "large",
        srcs = [name + ".py"],
        data = data,
        deps = [":support"],
    )
    for name, data in {
        "any_graph_test": [],
        "bundle_test": [],
        "checkpoint_fuzz_test": [],
        "command_test": [],
        "compare_test": [],
        "contract_test": [],
        "doclayout_test": [],
        "download_test": [],
        "endings_test": [],
        "evidence_test": [],
        "export_function_test": [],
        "faithful_export_test": [],
        "faults_test": [],
        "generation_test": [],
        "hf_test": [],
        "mock_cuda_test": [],
        "mock_hub_test": [],
        "launcher_test": ["//tools:bazel"],
        "load_test": [],
        "ordinary_modules_test": [],
        "others_graphs_test": [],
        "nms_test": [],
        "own_model_test": [],
        "pytorch_habits_test": [],
        "quantize_check_test": [],
        "quantize_export_test": [],
        "quantize_test": [],
        "ranges_test": [],
        "recipe_set_test": [],
        "released_test": [],
        "reuse_test": [],
        "report_test": [],
        "sentences_test": [],
        "sharp_test": [],
        "stereo_input_test": [],
        "stereo_parity_test": [],
        "stereo_starter_test": ["//models/stereo:fp16"],
        "traps_test": [],
        "tutorial_test": ["//:manual"],
        "unusual_inputs_test": [],
        "vision_test": [],
        "wheel_test": [
            "//:LICENSE",
            "//:README.md",
            "//:light.txt",
            "//:lint_sources",
            "//:py.typed",
            "//:pyproject.toml",
        ],
    }.items()
]

py_test(
    name = "hand_over_test",
    size = "large",
    srcs = ["hand_over_test.py"],
    environment = "@enginesmith_trt10//:lock.txt",
    deps = [":support"],
)

py_test(
    name = "gpu_test",
    size = "large",
    srcs = ["gpu_test.py"],
    tags = [
        "gpu",
        "resources:gpu:1",
    ],
    target_compatible_with = ["//tools/rules:any_gpu"],
    deps = [":support"],
)

py_test(
    name = "detr_test",
    srcs = ["detr_test.py"],
    data = [
        "@enginesmith_detr//:files",
        "@enginesmith_detr//:model/config.json",
    ],
    env = {"DETR_CONFIG": "$(rootpath @enginesmith_detr//:model/config.json)"},
    deps = ["//common/gates"],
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
    name = "manual_test",
    srcs = ["manual_test.py"],
    data = [
        ":readme_targets",
        "//:manual",
        "//models/stereo:fp16",
    ],
    deps = [":support"],
)

[
    py_test(
        name = name,
        size = "enormous",
        srcs = [name + ".py"],
        tags = ["manual"],
        deps = [":support"],
    )
    for name in (
        "browser_test",
        "large_model_test",
        "onnx_nodes_test",
        "sharp_fp16_test",
        "sharp_full_test",
        "stereo_int8_test",
    )
]

py_binary(
    name = "workspaces",
    srcs = ["workspaces.py"],
)

py_binary(
    name = "installs",
    srcs = ["installs.py"],
    tags = ["manual"],
    deps = [":support"],
)

py_test(
    name = "trained_models_test",
    size = "large",
    srcs = ["trained_models_test.py"],
    environment = "@enginesmith_trained//:lock.txt",
    tags = ["manual"],
    deps = [":support"],
)

py_test(
    name = "triton_test",
    size = "large",
    srcs = ["triton_test.py"],
    environment = "@enginesmith_triton//:lock.txt",
    tags = ["manual"],
    deps = [":support"],
)

lint_sources()
