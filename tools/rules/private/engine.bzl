"""What the two macros share: the engine's action, and the conditions of a GPU test."""

load(":stage.bzl", "stage")

_TENSORRT = Label("//tools/rules:tensorrt")
_TRTEXEC = Label("//tools/rules:trtexec")
_GPU = [Label("@enginesmith_gpu//:gpu.txt")]

# The configuration chooses, and never the machine, so that one key always means one engine.
BACKEND = select({
    _TENSORRT: ["--backend=tensorrt"],
    _TRTEXEC: ["--backend=trtexec"],
    "//conditions:default": ["--backend=rtx"],
})

def engine(name, graph, file, stem, args, exec_properties, **kwargs):
    """Builds `file` of the stage `graph`. No model's code is an input."""
    stage(
        name = name,
        tool = Label("//tools/rules:enginesmith"),
        words = ["build", "$(location {})/{}".format(graph, file)] + BACKEND + args,
        srcs = [graph],
        gpu = select({_TENSORRT: _GPU, _TRTEXEC: _GPU, "//conditions:default": []}),
        exec_properties = select({_TENSORRT: exec_properties, _TRTEXEC: exec_properties, "//conditions:default": {}}),
        output = stem + ".engine",
        mnemonic = "EnginesmithEngine",
        **kwargs
    )

def triton(name, sources, report, args, **kwargs):
    """A Triton model repository from the report of one of the stages `sources`."""
    stage(
        name = name,
        tool = Label("//tools/rules:enginesmith"),
        words = ["bundle", "triton", report] + args,
        srcs = sources,
        mnemonic = "EnginesmithTriton",
        **kwargs
    )

def on_gpu(tags, exec_properties, needs = "gpu_for_engines"):
    """The attributes of a test that is skipped without the GPU that it `needs`, except under `--config=gpu`."""
    return {
        "exec_properties": exec_properties,
        "tags": tags + ["gpu", "resources:gpu:1"],
        "target_compatible_with": select({
            Label("//tools/rules:gpu_required"): [],
            "//conditions:default": [Label("//tools/rules:" + needs)],
        }),
    }
