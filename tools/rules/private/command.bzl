"""The `enginesmith` command with its first arguments fixed, as a program or as a test."""

# buildifier: disable=bzl-visibility
load("//tools/python/private:rules.bzl", "LAUNCHER_ATTRS", "PythonInfo", "launcher", "transitive_files")

def _expanded(ctx, word):
    """`$(location)` gives a whole path, since the program leaves the folder that it starts in."""
    return ctx.expand_location(word.replace("$(location ", "{runfiles}/$(rlocationpath "), ctx.attr.data)

def _command(ctx):
    files = transitive_files([], ctx.attr.deps + [ctx.attr._cli])
    words = [_expanded(ctx, word) for word in ctx.attr.words]
    return [launcher(ctx, files, ["enginesmith.tools.cli.main"] + words)]

_ATTRS = LAUNCHER_ATTRS | {
    "words": attr.string_list(),
    # Private, so that a model's package gets the command without being allowed to import it.
    "_cli": attr.label(default = "//tools/cli", providers = [PythonInfo]),
}

command = rule(implementation = _command, attrs = _ATTRS, executable = True)
command_test = rule(implementation = _command, attrs = _ATTRS, test = True)
