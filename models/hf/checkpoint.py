"""A model's files, in a folder or at one commit of the hub."""

import hashlib
import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs import hub, pretrained
from enginesmith.models.hf.processors import Processors
from enginesmith.models.hf.settings import HfSettings
from enginesmith.models.hf.tasks import Task


@dataclass(frozen=True)
class Checkpoint:
    source: str
    commit: str | None  # Every file is taken at it, even if the branch moves meanwhile.
    trust_remote_code: bool
    config: Any

    @classmethod
    def of(cls, settings: HfSettings) -> "Checkpoint":
        source, trust = settings.model, settings.trust_remote_code
        if (is_local := Path(source).exists()) and settings.revision is not None:
            raise InputError(f"--revision is for a model on the hub, and {source} is a local path.")
        commit = None if is_local else hub.commit_of(source, settings.revision)
        return cls(source, commit, trust, pretrained.load_config(source, trust, commit))

    @property
    def title(self) -> str:
        return self.source if self.commit else Path(self.source).absolute().name

    @property
    def origin(self) -> str:
        return pretrained.origin(self.source, self.config, self.commit)

    def processors(self) -> Processors:
        return Processors(self.source, self.trust_remote_code, self.commit)

    def file(self, name: str) -> Path | None:
        if self.commit:
            return hub.download_if_there(self.source, name, self.commit)
        return path if (path := Path(self.source, name)).is_file() else None

    def load(self, task: Task) -> tuple[Any, list[str]]:
        """The model, and the weights that it lacks. Those are NaN, which shows if they are used."""
        import transformers

        options = {"trust_remote_code": self.trust_remote_code, "revision": self.commit}
        # Plain products and a softmax, which TensorRT fuses; the fused operator exports with extra
        # nodes that guard against NaN.
        if self.config.model_type != "timm_wrapper":
            options["attn_implementation"] = "eager"
        auto_class = getattr(transformers, task.auto_class)
        model, missing = pretrained.load_weights(auto_class, self.source, self.config, **options)
        state = model.state_dict()
        for name in missing:
            state[name].fill_(torch.nan)
        return model, missing

    def identity(self, module: torch.nn.Module, settings: HfSettings) -> str:
        """Changes with the weights, the configuration, the flags, and any code of its own."""
        told = self.origin, self.config.to_json_string(), settings, module
        digest = hashlib.sha256(repr(told).encode())
        for weight in module.state_dict().values():
            digest.update(weight.reshape(-1).view(torch.uint8).numpy())
        own = {type(part) for part in module.modules()} if self.trust_remote_code else ()
        remote = (kind for kind in own if kind.__module__.startswith("transformers_modules"))
        for folder in sorted({Path(inspect.getfile(kind)).parent for kind in remote}):
            for file in sorted(folder.glob("*.py")):
                digest.update(file.read_bytes())
        return digest.hexdigest()
