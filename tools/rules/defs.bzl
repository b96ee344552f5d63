"""Verified ONNX, FP16 and engine files as cached Bazel targets. See docs/bazel.md."""

load("//tools/rules/private:command.bzl", "command", "command_test")
load("//tools/rules/private:engine.bzl", "BACKEND", "engine", "on_gpu", "triton")
load("//tools/rules/private:stage.bzl", "stage")

_NARROW = ["fp16", "int8", "fp8", "bf16"]
_PAGE = ["--output={scratch}/check.html"]

# `enginesmith` with its first arguments fixed by `words`.
enginesmith_command = command

def _is_fp16(precision):
    if precision not in _NARROW:
        fail("precision is one of {}, not {}".format(", ".join(_NARROW), repr(precision)))
    return precision == "fp16"

def enginesmith_model(
        name,
        model = "torch",
        args = [],
        artifact_args = [],
        fp16_args = [],
        engine_args = [],
        data = [],
        artifact_data = [],
        deps = None,
        prefix = None,
        gpu_exec_properties = {},
        tags = [],
        visibility = None,
        triton_args = [],
        precision = "fp16"):
    """Declares a model's family of targets.

    They are `export`, `onnx`, `fp16`, `engine`, `triton`, `onnx_parity_test`, `fp16_parity_test`,
    `cuda_parity_test` and `trt_parity_test`, each after `prefix`.

    Args:
      name: The stem of the files.
      model: The word after `enginesmith export`.
      args: Flags for every target; `$(location)` of a `data` file is expanded.
      artifact_args: Further flags for all but `export`.
      fp16_args: Flags for the stage of that precision alone, such as `--plan`.
      engine_args: Flags of `enginesmith build`.
      data: The files that `args` name.
      artifact_data: The files that `artifact_args` and `fp16_args` name.
      deps: The model's library, by default the one that `model` names, and any of your own.
      prefix: By default `NAME.`.
      gpu_exec_properties: Sends the actions that need a GPU to the right remote executors.
      tags: For all but `export`.
      visibility: Of every target.
      triton_args: Flags of `enginesmith bundle triton`.
      precision: `fp16`, `int8`, `fp8` or `bf16`. It stands for `fp16` in the targets' names.
    """
    prefix = name + "." if prefix == None else prefix
    deps = (deps or []) + [Label("//models/" + ("custom" if model == "torch" else model))]
    export, onnx, narrowed, built = [prefix + target for target in ("export", "onnx", precision, "engine")]
    common = {"tags": tags, "visibility": visibility}
    words = ["export", model] + args + ([] if _is_fp16(precision) else ["--precision=" + precision])
    narrow = "{}_{}.onnx".format(name, precision)
    command(name = export, words = words, data = data, deps = deps, visibility = visibility)

    words, data = words + artifact_args, data + artifact_data
    reuse = {
        onnx: "--reuse-onnx=$(location :{})/{}.onnx".format(onnx, name),
        narrowed: "--reuse-{}=$(location :{})/{}".format(precision, narrowed, narrow),
        built: "--reuse-engine=$(location :{})/{}.engine".format(built, name),
    }
    for target, until, extra, before in ((onnx, "onnx", [], []), (narrowed, precision, fp16_args, [onnx])):
        command(name = target + "_tool", words = words + extra, data = data, deps = deps, tags = ["manual"])
        stage(
            name = target,
            tool = target + "_tool",
            words = ["--until=" + until] + [reuse[earlier] for earlier in before],
            srcs = before,
            output = name + ".onnx",
            mnemonic = "Enginesmith" + until.capitalize(),
            **common
        )
    engine(built, ":" + narrowed, narrow, name, engine_args, gpu_exec_properties, **common)

    # One report has to vouch for the graphs and the engine together.
    whole = prefix + "verified"
    stage(
        name = whole,
        tool = onnx + "_tool",
        words = reuse.values(),
        srcs = [onnx, narrowed, built],
        output = name + ".onnx",
        mnemonic = "EnginesmithVerify",
        tags = tags + ["manual"],
    )
    report = "$(location :{})/{}.report.json".format(whole, name)
    triton(prefix + "triton", [whole], report, triton_args, tags = tags + ["manual"], visibility = visibility)

    for test, stages, flags, attributes in (
        ("onnx", [onnx], ["--until=onnx"], {"tags": tags}),
        (precision, [onnx, narrowed], ["--until=" + precision], {"tags": tags}),
        ("cuda", [onnx, narrowed], ["--until=" + precision, "--require-gpu"], on_gpu(tags, gpu_exec_properties, "any_gpu")),
        ("trt", [onnx, narrowed, built], ["--require-gpu"] + BACKEND, on_gpu(tags, gpu_exec_properties)),
    ):
        command_test(
            name = prefix + test + "_parity_test",
            words = words + [reuse[s] for s in stages] + flags + ["--output={scratch}/" + name + ".onnx"],
            data = data + stages,
            deps = deps,
            size = "large",
            visibility = visibility,
            **attributes
        )

def enginesmith_onnx(
        name,
        src,
        samples,
        budget = None,
        data = [],
        fp16_args = [],
        engine_args = [],
        gpu_exec_properties = {},
        tags = [],
        visibility = None,
        triton_args = [],
        precision = "fp16"):
    """Declares `NAME.fp16`, `.engine`, `.triton`, and `.fp16_`, `.cuda_` and `.trt_parity_test`.

    Args:
      name: The stem of the files.
      src: An FP32 ONNX file.
      samples: A list of `.npz` files, or of Polygraphy's input JSON.
      budget: The largest relative L2 error. By default 0.01 for FP16, and else 0.05.
      data: The graph's external weights, and the files that `fp16_args` name.
      fp16_args: Further flags of `enginesmith fp16`, or of `quantize`.
      engine_args: Flags of `enginesmith build`.
      gpu_exec_properties: Sends the actions that need a GPU to the right remote executors.
      tags: For every target.
      visibility: Of every target.
      triton_args: Flags of `enginesmith bundle triton`.
      precision: `fp16`, `int8`, `fp8` or `bf16`. It stands for `fp16` in the targets' names.
    """
    verb, usual = (["fp16"], "0.01") if _is_fp16(precision) else (["quantize", "--precision=" + precision], "0.05")
    budget, narrow = usual if budget == None else budget, "{}_{}.onnx".format(name, precision)
    narrowed, built, files = name + "." + precision, name + ".engine", [src] + samples + data
    common = {"tags": tags, "visibility": visibility}
    graph = "$(location {})".format(src)
    flags = ["--budget={}".format(budget)] + ["--samples=$(location {})".format(s) for s in samples]
    stage(
        name = narrowed,
        tool = Label("//tools/rules:enginesmith"),
        words = verb + [graph] + flags + fp16_args,
        srcs = files,
        output = narrow,
        mnemonic = "Enginesmith" + precision.capitalize(),
        **common
    )
    engine(built, ":" + narrowed, narrow, name, engine_args, gpu_exec_properties, **common)

    report = "$(location :{})/{}_{}.report.json".format(narrowed, name, precision)
    triton(name + ".triton", [narrowed], report, ["--name=" + name] + triton_args, **common)

    half = "$(location :{})/{}".format(narrowed, narrow)
    command_test(
        name = narrowed + "_parity_test",
        words = ["check", graph, half] + flags + _PAGE,
        data = files + [narrowed],
        **common
    )
    command_test(
        name = name + ".cuda_parity_test",
        words = ["check", graph, half, "--device=cuda"] + flags + _PAGE,
        data = files + [narrowed],
        visibility = visibility,
        **on_gpu(tags, gpu_exec_properties, "any_gpu")
    )
    command_test(
        name = name + ".trt_parity_test",
        words = ["check", graph, "$(location :{})/{}.engine".format(built, name), "--built-from=" + half] + flags + _PAGE + BACKEND,
        data = files + [narrowed, built],
        visibility = visibility,
        **on_gpu(tags, gpu_exec_properties)
    )
