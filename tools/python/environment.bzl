"""A virtual environment made from a lock file."""

_PYTHONS = ["python3.11", "python3.12", "python3"]
_IS_SUPPORTED = "import sys, ensurepip; sys.exit(sys.version_info < (3, 11))"
_INSTALL_SECONDS = 3600

def _interpreter(ctx):
    chosen = ctx.getenv("ENGINESMITH_PYTHON")
    names = [chosen] if chosen else _PYTHONS
    for name in names:
        if ctx.execute([name, "-c", _IS_SUPPORTED]).return_code == 0:
            return name
    fail(("Python 3.11 or newer with its venv module is needed; tried {}. Install it (Debian: " +
          "apt install python3-venv), or set ENGINESMITH_PYTHON.").format(", ".join(names)))

def _run(ctx, what, arguments):
    ctx.report_progress(what)
    result = ctx.execute(arguments, timeout = _INSTALL_SECONDS, environment = {"PYTHONPATH": ""})
    if result.return_code:
        fail("{} failed:\n{}{}".format(what, result.stdout[-2000:], result.stderr[-4000:]))

def _python_environment(ctx):
    # This copy is the only file that actions depend on. It holds no path, so the cache is
    # shared between checkouts; a launcher finds the environment beside it.
    ctx.file("lock.txt", ctx.read(ctx.attr.lock), executable = False)
    ctx.file("BUILD", 'exports_files(["lock.txt"])\n', executable = False)
    _run(ctx, "Making a virtual environment", [_interpreter(ctx), "-m", "venv", "venv"])
    _run(
        ctx,
        "Installing the locked packages (a few minutes, once)",
        ["venv/bin/python", "-m", "pip", "install", "--no-deps", "--requirement", "lock.txt"],
    )

python_environment = repository_rule(
    implementation = _python_environment,
    doc = "Installs `lock` with the user's own pip settings. Targets refer to its `:lock.txt`.",
    attrs = {"lock": attr.label(mandatory = True, doc = "Pinned requirements, all of them.")},
)
