"""Looks for a GPU each time Bazel's server starts."""

_RTX = ["8.0", "8.6", "8.9", "12.0", "12.1"]
_QUERY = ["nvidia-smi", "--query-gpu=name,compute_cap", "--format=csv,noheader", "--id=0"]

def _gpu(ctx):
    # Remote executors, and a Jetson with no nvidia-smi, are described by hand.
    found = ctx.getenv("ENGINESMITH_GPU")
    if not found:
        result = ctx.execute(_QUERY)
        found = "" if result.return_code else result.stdout.strip()

    # A wheel's version is in the lock; the system's TensorRT is known only by its banner.
    banner = ctx.execute([ctx.which("trtexec") or "/usr/src/tensorrt/bin/trtexec", "--help"]).stdout
    version = banner.partition("[TensorRT v")[2].partition("]")[0]
    ctx.file("gpu.txt", "{}\n{}\n".format(found, version), executable = False)
    ctx.file("gpu.bzl", "HAS_GPU = {}\nHAS_RTX_GPU = {}\n".format(bool(found), found.split(", ")[-1] in _RTX))
    ctx.file("BUILD", 'exports_files(["gpu.txt"])\n', executable = False)

gpu = repository_rule(implementation = _gpu, local = True, configure = True)
