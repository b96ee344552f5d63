"""One stage of the pipeline as a cached action. Its output is a folder: files and their report."""

def _resources(_os, _inputs):
    return {"cpu": 1, "memory": 4096}

def _stage(ctx):
    folder = ctx.actions.declare_directory(ctx.label.name + "_files")
    words = [ctx.expand_location(word, ctx.attr.srcs) for word in ctx.attr.words]
    requirements = {} if "requires-network" in ctx.attr.tags else {"block-network": "1"}
    if ctx.files.gpu:
        requirements |= {"requires-gpu": "1", "resources:gpu:1": ""}
    ctx.actions.run(
        executable = ctx.executable.tool,
        arguments = words + ["--quiet", "--output=" + "/".join([folder.path] + ([ctx.attr.output] if ctx.attr.output else []))],
        # Whether the machine has a GPU is not in the action's key, so it may not show.
        env = {} if ctx.files.gpu else {"CUDA_VISIBLE_DEVICES": ""},
        inputs = ctx.files.srcs + ctx.files.gpu,
        outputs = [folder],
        mnemonic = ctx.attr.mnemonic,
        progress_message = "Making and verifying %{label}",
        execution_requirements = requirements,
        resource_set = _resources,
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([folder]), runfiles = ctx.runfiles([folder]))]

stage = rule(
    implementation = _stage,
    attrs = {
        "gpu": attr.label_list(allow_files = True, doc = "Describes the GPU, if the result depends on it."),
        "mnemonic": attr.string(mandatory = True),
        "output": attr.string(doc = "The file in the folder that `-o` names, if not the folder itself."),
        "srcs": attr.label_list(allow_files = True),
        "tool": attr.label(executable = True, cfg = "target", mandatory = True),
        "words": attr.string_list(),
    },
)
