"""A launcher and a tree of runfiles in which this repository is the package `enginesmith`."""

PythonInfo = provider("What a Python target needs at run time.", fields = ["files"])

def _import_path(file):
    path = file.short_path
    if path.startswith("../"):
        path = path.split("/", 2)[2]
    ours = file.owner.workspace_name == Label("//:BUILD").workspace_name
    return "enginesmith/" + path if ours else path

def module_name(file):
    """The dotted name under which a source file is imported."""
    return _import_path(file).removesuffix(".py").replace("/", ".")

def transitive_files(files, deps):
    """A depset of `files` and of everything that `deps` need."""
    return depset(files, transitive = [dep[PythonInfo].files for dep in deps])

def _quoted(word):
    quoted = "'" + word.replace("'", "'\\''") + "'"
    return quoted.replace("{runfiles}", "'\"$runfiles\"'").replace("{scratch}", "'\"$TEST_TMPDIR\"'")

def launcher(ctx, files, command, afterwards = None):
    """Makes a target executable.

    Args:
      ctx: The context of a rule that has LAUNCHER_ATTRS.
      files: A depset of the sources and data to lay out by import path.
      command: The words that follow `python -m`; `{runfiles}` and `{scratch}` become folders.
      afterwards: A shell command for when the program has ended, however it did.

    Returns:
      The target's DefaultInfo.
    """
    script = ctx.actions.declare_file(ctx.label.name)
    exports = ['export {0}="${{{0}:-$runfiles/_tools/{0}}}"'.format(name) for name in ctx.attr.tools.values()]
    ctx.actions.expand_template(
        template = ctx.file._launcher,
        output = script,
        substitutions = {
            "@COMMAND@": " ".join([_quoted(word) for word in command]),
            "@EXEC@": "" if afterwards else "exec",
            "@EXPORTS@": "\n".join(exports + (["trap '{}' EXIT".format(afterwards)] if afterwards else [])),
        },
        is_executable = True,
    )
    tree = {"_python/" + _import_path(file): file for file in files.to_list()}
    tree["_python/lock.txt"] = ctx.file.environment
    tree |= {"_tools/" + variable: tool[DefaultInfo].files.to_list()[0] for tool, variable in ctx.attr.tools.items()}
    runfiles = ctx.runfiles(files = ctx.files.data, root_symlinks = tree)
    runfiles = runfiles.merge_all([target[DefaultInfo].default_runfiles for target in ctx.attr.data])
    return DefaultInfo(executable = script, runfiles = runfiles)

def _library(ctx):
    return [
        DefaultInfo(files = depset(ctx.files.srcs)),
        PythonInfo(files = transitive_files(ctx.files.srcs + ctx.files.data, ctx.attr.deps)),
    ]

def _main(ctx):
    return module_name(ctx.file.main or ctx.files.srcs[0])

def _environment(ctx):
    return RunEnvironmentInfo({
        name: ctx.expand_location(value, ctx.attr.data)
        for name, value in ctx.attr.env.items()
    })

def _binary(ctx):
    files = transitive_files(ctx.files.srcs + ctx.files.data, ctx.attr.deps)
    return [launcher(ctx, files, [_main(ctx)]), _environment(ctx)]

def _test(ctx):
    runner = ctx.file._runner
    files = transitive_files(ctx.files.srcs + ctx.files.data + [runner], ctx.attr.deps)
    return [launcher(ctx, files, [module_name(runner), _main(ctx)]), _environment(ctx)]

LAUNCHER_ATTRS = {
    "data": attr.label_list(allow_files = True),
    "deps": attr.label_list(providers = [PythonInfo]),
    "environment": attr.label(default = "//tools/python:environment", allow_single_file = True),
    "tools": attr.label_keyed_string_dict(allow_files = True, doc = "Programs, and the variables that name them."),
    "_launcher": attr.label(default = ":launcher.sh", allow_single_file = True),
}

_SRCS = {"srcs": attr.label_list(allow_files = [".py"])}
_PROGRAM = LAUNCHER_ATTRS | _SRCS | {
    "env": attr.string_dict(),
    "main": attr.label(allow_single_file = [".py"]),
}

py_library = rule(
    implementation = _library,
    attrs = _SRCS | {name: LAUNCHER_ATTRS[name] for name in ("data", "deps")},
)
py_binary = rule(implementation = _binary, attrs = _PROGRAM, executable = True)
py_test = rule(
    implementation = _test,
    attrs = _PROGRAM | {"_runner": attr.label(default = ":run_tests.py", allow_single_file = True)},
    test = True,
)
