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

[
    py_test(
        name = name,
        size = "large",
        srcs = [name + ".py"],
        data = data,
        deps = [":support"],
    )
    for name, data in {
        "graphs/any_graph_test": [],
        "deploy/bundle_test": [],
        "models/checkpoint_fuzz_test": [],
        "project/command_test": [],
        "deploy/compare_test": [],
        "graphs/contract_test": [],
        "models/doclayout_test": [],
        "models/download_test": [],
        "export/endings_test": [],
        "export/evidence_test": [],
        "export/export_function_test": [],
        "export/faithful_export_test": [],
        "export/faults_test": [],
        "models/generation_test": [],
        "models/hf_test": [],
        "deploy/mock_cuda_test": [],
        "models/mock_hub_test": [],
        "project/launcher_test": ["//tools:bazel"],
        "deploy/load_test": [],
        "export/ordinary_modules_test": [],
        "graphs/others_graphs_test": [],
        "export/nms_test": [],
        "export/own_model_test": [],
        "export/pytorch_habits_test": [],
        "graphs/quantize_check_test": [],
        "export/quantize_export_test": [],
        "graphs/quantize_test": [],
        "export/ranges_test": [],
        "export/recipe_set_test": [],
        "project/released_test": [],
        "export/reuse_test": [],
        "deploy/report_test": [],
        "models/sentences_test": [],
        "models/sharp_test": [],
        "models/stereo_input_test": [],
        "models/stereo_parity_test": [],
        "models/stereo_starter_test": ["//models/stereo:fp16"],
        "graphs/traps_test": [],
        "project/tutorial_test": ["//:manual"],
        "graphs/unusual_inputs_test": [],
        "export/vision_test": [],
        "project/wheel_test": [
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
    name = "project/manual_test",
    srcs = ["project/manual_test.py"],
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
        "deploy/browser_test",
        "graphs/large_model_test",
        "graphs/onnx_nodes_test",
        "models/sharp_fp16_test",
        "models/sharp_full_test",
        "models/stereo_int8_test",
    )
]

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

lint_sources()
