"""One program from conda-forge, or from PATH on a machine with no conda installer."""

_MISSING = """#!/bin/sh
echo "error: {0} is not on PATH, and neither is micromamba, mamba or conda to install it." >&2
echo "Install one of them, then run: tools/bazel sync --configure" >&2
exit 1
"""

def _conda_tool(ctx):
    program = ctx.attr.program
    ctx.file("BUILD", 'exports_files(["{}"])\n'.format(program), executable = False)
    installers = [ctx.which(name) for name in ("micromamba", "mamba", "conda") if ctx.which(name)]
    if installers:
        result = ctx.execute([
            installers[0],
            "create",
            "--yes",
            "--prefix={}".format(ctx.path("prefix")),
            "--override-channels",
            "--channel=conda-forge",
            "{}={}".format(ctx.attr.package or program, ctx.attr.version),
        ])
        if result.return_code:
            fail("Installing {} failed:\n{}{}".format(program, result.stdout, result.stderr))
        ctx.symlink("prefix/bin/" + program, program)
    elif ctx.which(program):
        ctx.symlink(ctx.which(program), program)
    else:
        # Only the test that needs the program fails; the rest of `test //...` still runs.
        ctx.file(program, _MISSING.format(program))

conda_tool = repository_rule(
    implementation = _conda_tool,
    attrs = {
        "package": attr.string(doc = "If it is not named as its program."),
        "program": attr.string(mandatory = True),
        "version": attr.string(mandatory = True),
    },
    configure = True,
)
