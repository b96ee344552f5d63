load("//models/imx:environment.bzl", "CONVERTER", "QUANTISER")
load("//tools/lint:sources.bzl", "lint_sources")
load("//tools/python:defs.bzl", "py_binary", "py_library")

py_library(
    name = "benchmarks",
    srcs = glob(["**/*.py"]),
    data = glob(["**/*.txt"]),
    deps = [
        "//models",
        "//tests:support",
        "//tests/mutation",
        "//tools/cli",
    ],
)

[
    py_binary(
        name = name,
        srcs = glob(["**/{}.py".format(name)]),
        deps = [":benchmarks"],
    )
    for name in ("call_overhead", "detr", "doclayout", "fp16_depth", "hub_models", "kernels", "mutation", "on_gpu", "planner", "sharp", "stereo_accuracy", "stereo_graph")
]

# Each installs its peer, so `//...` leaves them out.
[
    py_binary(
        name = name,
        srcs = [source],
        args = args,
        data = ["@enginesmith_{}//:lock.txt".format(peer)],
        env = {peer.upper() + "_LOCK": "$(rootpath @enginesmith_{}//:lock.txt)".format(peer)},
        tags = ["manual"],
        deps = [":benchmarks"],
    )
    for name, source, args, peer in (
        ("fp16", "precision/peers.py", [], "autocast"),
        ("generation", "models/generation.py", [], "winml"),
        (
            "quantize",
            "precision/peers.py",
            ["--precision=int8"],
            "autocast",
        ),
        ("winml", "models/winml.py", [], "winml"),
    )
]

py_binary(
    name = "imx",
    srcs = ["models/imx.py"],
    environment = QUANTISER,
    tags = ["manual"],
    tools = CONVERTER,
    deps = [
        ":benchmarks",
        "//tests/imx:support",
    ],
)

py_binary(
    name = "yolo",
    srcs = ["models/yolo.py"],
    environment = "@enginesmith_ultralytics//:lock.txt",
    tags = ["manual"],
    deps = [
        ":benchmarks",
        "//tests/yolo:support",
    ],
)

lint_sources()
