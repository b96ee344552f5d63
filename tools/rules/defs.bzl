"""Verified ONNX, FP16 and engine files as cached Bazel targets. See docs/bazel.md."""

load("//tools/rules/private:command.bzl", "command", "command_test")
load("//tools/rules/private:engine.bzl", "PAGE", "engine", "gpu_tests", "in_stage", "triton")
load("//tools/rules/private:stage.bzl", "stage")

_NARROW = ["fp16", "int8", "fp8", "bf16"]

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
      engine_args: Flags of `enginesmith build`. The graphs are verified for an `--axis=` too.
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
    exporting = {"deps": deps} | ({"environment": Label("@enginesmith_ultralytics//:lock.txt")} if model == "yolo" else {})
    command(name = export, words = words, data = data, visibility = visibility, **exporting)

    ranges = [word for word in engine_args if word.startswith(("--axis=", "--profile="))]
    words, data = words + artifact_args + ranges, data + artifact_data
    reuse = {
        onnx: "--reuse-onnx=" + in_stage(onnx, name + ".onnx"),
        narrowed: "--reuse-{}={}".format(precision, in_stage(narrowed, narrow)),
    }
    for target, until, extra, before in ((onnx, "onnx", [], []), (narrowed, precision, fp16_args, [onnx])):
        command(name = target + "_tool", words = words + extra, data = data, tags = ["manual"], **exporting)
        stage(
            name = target,
            tool = target + "_tool",
            words = ["--until=" + until] + [reuse[earlier] for earlier in before],
            srcs = before,
            output = name + ".onnx",
            mnemonic = "Enginesmith" + until.capitalize(),
            **common
        )
    report = name + ".report.json"
    command(name = built + "_tool", deps = deps, tags = ["manual"])
    engine(built, narrowed, report, engine_args, gpu_exec_properties, built + "_tool", **common)
    triton(prefix + "triton", built, report, triton_args, tags = tags + ["manual"], visibility = visibility)
    gpu_tests(prefix, narrowed, built, report, gpu_exec_properties, deps = deps, size = "large", **common)
    for until, stages in (("onnx", [onnx]), (precision, [onnx, narrowed])):
        command_test(
            name = prefix + until + "_parity_test",
            words = words + [reuse[s] for s in stages] + ["--until=" + until, "--output={scratch}/" + name + ".onnx"],
            data = data + stages,
            size = "large",
            **(common | exporting)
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
    report = "{}_{}.report.json".format(name, precision)
    engine(built, narrowed, report, engine_args, gpu_exec_properties, **common)
    triton(name + ".triton", narrowed, report, ["--name=" + name] + triton_args, **common)
    gpu_tests(name + ".", narrowed, built, report, gpu_exec_properties, **common)
    command_test(
        name = narrowed + "_parity_test",
        words = ["check", graph, in_stage(narrowed, narrow), PAGE] + flags,
        data = files + [narrowed],
        **common
    )
