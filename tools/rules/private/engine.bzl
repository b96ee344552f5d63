"""What the two macros share: the engine's action, the bundle's, and the GPU tests."""

load(":command.bzl", "command_test")
load(":stage.bzl", "stage")

PAGE = "--output={scratch}/check.html"
_PLAIN = Label("//tools/rules:enginesmith")
_TENSORRT = Label("//tools/rules:tensorrt")
_TRTEXEC = Label("//tools/rules:trtexec")
_GPU = [Label("@enginesmith_gpu//:gpu.txt")]

# The configuration chooses, and never the machine, so that one key always means one engine.
_BACKEND = select({
    _TENSORRT: ["--backend=tensorrt"],
    _TRTEXEC: ["--backend=trtexec"],
    "//conditions:default": ["--backend=rtx"],
})

def engine(name, graphs, report, args, exec_properties, judge = _PLAIN, **kwargs):
    """The set of the stage `graphs`, with its engines. `judge` has the model's metrics, for a GPU."""
    stage(
        name = name,
        tool = select({_TENSORRT: judge, _TRTEXEC: judge, "//conditions:default": _PLAIN}),
        words = ["build", in_stage(graphs, report)] + _BACKEND + args,
        srcs = [graphs],
        gpu = select({_TENSORRT: _GPU, _TRTEXEC: _GPU, "//conditions:default": []}),
        exec_properties = select({_TENSORRT: exec_properties, _TRTEXEC: exec_properties, "//conditions:default": {}}),
        mnemonic = "EnginesmithEngine",
        **kwargs
    )

def triton(name, source, report, args, **kwargs):
    """A Triton model repository from the report of the stage `source`."""
    stage(
        name = name,
        tool = _PLAIN,
        words = ["bundle", "triton", in_stage(source, report)] + args,
        srcs = [source],
        mnemonic = "EnginesmithTriton",
        **kwargs
    )

def gpu_tests(prefix, graphs, engines, report, exec_properties, tags, **kwargs):
    """`check` on both stages. Each is skipped without the GPU that it needs, except under `--config=gpu`."""
    for test, source, needs in (("cuda", graphs, "any_gpu"), ("trt", engines, "gpu_for_engines")):
        command_test(
            name = prefix + test + "_parity_test",
            words = ["check", in_stage(source, report), "--device=cuda", "--require-gpu", PAGE] + _BACKEND,
            data = [source],
            exec_properties = exec_properties,
            tags = tags + ["gpu", "resources:gpu:1"],
            target_compatible_with = select({
                Label("//tools/rules:gpu_required"): [],
                "//conditions:default": [Label("//tools/rules:" + needs)],
            }),
            **kwargs
        )

def in_stage(target, file):
    return "$(location :{})/{}".format(target, file)
