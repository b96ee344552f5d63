"""A virtual environment made from a lock file."""

_PYTHONS = ["python3.11", "python3.12", "python3"]
_IS_SUPPORTED = "import sys, ensurepip; sys.exit(sys.version_info < (3, 11))"
_SITE = "import sysconfig; print(sysconfig.get_path('purelib'), end='')"
_INSTALL = ["venv/bin/python", "-m", "pip", "install", "--no-deps", "--requirement", "lock.txt"]
_SECONDS = 3600

def python_of(ctx, lock):
    """In a repository rule, the interpreter of the environment whose `:lock.txt` is given."""
    return ctx.path(lock).dirname.get_child("venv/bin/python")

def run_step(ctx, what, arguments):
    """Runs one step of a repository rule, and fails with its output if it fails.

    Args:
      ctx: The repository context.
      what: Shown while it runs.
      arguments: The command.

    Returns:
      Its standard output.
    """
    ctx.report_progress(what)
    result = ctx.execute(arguments, timeout = _SECONDS, environment = {"PYTHONPATH": ""})
    if result.return_code:
        fail("{} failed:\n{}{}".format(what, result.stdout[-2000:], result.stderr[-4000:]))
    return result.stdout

def _interpreter(ctx):
    chosen = ctx.getenv("ENGINESMITH_PYTHON")
    names = [chosen] if chosen else _PYTHONS
    for name in names:
        if ctx.execute([name, "-c", _IS_SUPPORTED]).return_code == 0:
            return name
    fail(("Python 3.11 or newer with its venv module is needed; tried {}. Install it (Debian: " +
          "apt install python3-venv), or set ENGINESMITH_PYTHON.").format(", ".join(names)))

def _python_environment(ctx):
    base, lock = ctx.attr.base, ctx.read(ctx.attr.lock)
    below = ["# " + line for line in ctx.read(base).splitlines()] if base else []

    # This copy is the only file that actions depend on. It holds no path, so the cache is
    # shared between checkouts; a launcher finds the environment beside it.
    ctx.file("lock.txt", "\n".join([lock] + below), executable = False)
    ctx.file("BUILD", "exports_files({})\n".format(["lock.txt"] + ctx.attr.programs), executable = False)

    ready = None if base or ctx.attr.programs else ctx.getenv("ENGINESMITH_ENVIRONMENT")
    if ready:
        ctx.symlink(ready, "venv")
        run_step(ctx, "Checking ENGINESMITH_ENVIRONMENT against the lock", _INSTALL + ["--dry-run", "--no-index"])
        return
    python = python_of(ctx, base) if base else _interpreter(ctx)
    run_step(ctx, "Making a virtual environment", [python, "-m", "venv", "venv"])
    run_step(ctx, "Installing the locked packages (a few minutes, once)", _INSTALL + ["--no-compile"])

    # pip would compile on one core, and each package's tests too. A file that fails is not imported.
    ctx.execute(["venv/bin/python", "-m", "compileall", "-qq", "-j0", "-x", "/tests/", "venv/lib"], timeout = _SECONDS)
    if base:
        site = run_step(ctx, "Finding the packages", ["venv/bin/python", "-c", _SITE])
        under = run_step(ctx, "Finding the base's packages", [python, "-c", _SITE])
        ctx.file(site + "/base.pth", "import site; site.addsitedir({})\n".format(repr(under)))
    for program in ctx.attr.programs:
        ctx.symlink("venv/bin/" + program, program)

python_environment = repository_rule(
    implementation = _python_environment,
    doc = "Installs `lock` with the user's own pip settings. Targets refer to its `:lock.txt`.",
    attrs = {
        "base": attr.label(doc = "The `:lock.txt` of an environment that this one is laid over."),
        "lock": attr.label(mandatory = True, doc = "Pinned requirements, all of them."),
        "programs": attr.string_list(doc = "Commands to export, of an environment that is only a tool."),
    },
)
