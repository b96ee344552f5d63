"""The `enginesmith` command with its first arguments fixed, as a program or as a test."""

# buildifier: disable=bzl-visibility
load("//tools/python/private:rules.bzl", "LAUNCHER_ATTRS", "PythonInfo", "launcher", "transitive_files")

def _expanded(ctx, word):
    """`$(location)` gives a whole path, since the program leaves the folder that it starts in."""
    return ctx.expand_location(word.replace("$(location ", "{runfiles}/$(rlocationpath "), ctx.attr.data)

def _command(ctx, afterwards = None):
    files = transitive_files([], ctx.attr.deps + [ctx.attr._cli])
    words = [_expanded(ctx, word) for word in ctx.attr.words]
    return [launcher(ctx, files, ["enginesmith.tools.cli.main"] + words, afterwards)]

def _command_test(ctx):
    """Its reports are among its outputs. A GPU test finds CUDA and TensorRT where the user does."""
    keep = 'find "$TEST_TMPDIR" -maxdepth 1 \\( -name "*.json" -o -name "*.html" \\) -exec cp {} "$TEST_UNDECLARED_OUTPUTS_DIR" \\;'
    if "gpu" in ctx.attr.tags:
        environment = RunEnvironmentInfo(inherited_environment = ["CUDA_VISIBLE_DEVICES", "LD_LIBRARY_PATH", "PATH"])
    else:
        environment = RunEnvironmentInfo({"CUDA_VISIBLE_DEVICES": ""})
    return _command(ctx, keep) + [environment]

_ATTRS = LAUNCHER_ATTRS | {
    "words": attr.string_list(),
    # Private, so that a model's package gets the command without being allowed to import it.
    "_cli": attr.label(default = "//tools/cli", providers = [PythonInfo]),
}

command = rule(implementation = _command, attrs = _ATTRS, executable = True)
command_test = rule(implementation = _command_test, attrs = _ATTRS, test = True)
