"""The training loop. It sees procedural scenes only, for validation too."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from enginesmith.models.stereo.conventions import STRIDE
from enginesmith.models.stereo.network.model import Estimate, StereoNetwork, normalized
from enginesmith.models.stereo.training.draws import Draws
from enginesmith.models.stereo.training.loss import in_range, stereo_loss
from enginesmith.models.stereo.training.scenes import SceneMaker, Scenes
from enginesmith.models.stereo.training.textures import make_textures

# Steps cycle through these, so that neither `--max_disp` nor `--valid_iters` is baked in.
_RANGE_SHARES = (3 / 4, 1 / 4, 3 / 8, 3 / 4, 1 / 4, 3 / 8, 1)
_ITERATIONS = (2, 4, 2, 8, 2)
_WARM_UP = 0.02  # The share of the steps over which the learning rate rises.
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}  # Faster convolutions
_STEPS_PER_ATLAS, _TEXTURES_PER_SCENE = 25, 16
_VALIDATION_BATCHES = 8  # They have the first atlas to themselves.
_VALIDATION_ITERATIONS = 8


@dataclass(frozen=True)
class Schedule:
    """How long, and on what, to train."""

    steps: int
    batch: int
    height: int
    width: int
    max_disp: int
    learning_rate: float
    seed: int
    compile: bool


class Trainer:
    """Trains a network step by step. A step's scenes depend on the seed and its number alone."""

    def __init__(self, network: StereoNetwork, schedule: Schedule, device: torch.device) -> None:
        self.network = network.to(device)
        self.steps_done = 0
        self._schedule = schedule
        self._device = device
        self._scenes = SceneMaker(schedule.batch, schedule.height, schedule.width, schedule.compile)
        self._atlas: tuple[int, torch.Tensor] | None = None
        self._ranges = [math.ceil(s * schedule.max_disp / STRIDE) * STRIDE for s in _RANGE_SHARES]
        for weight in network.parameters():
            if weight.dim() in _CHANNELS_LAST:
                weight.data = weight.data.contiguous(memory_format=_CHANNELS_LAST[weight.dim()])
        self._optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.02)

    def step(self) -> torch.Tensor:
        """Takes one step and returns its loss."""
        number = self.steps_done
        max_disp = self._ranges[number % len(self._ranges)]
        scenes = self._batch(_STEPS_PER_ATLAS + number, max_disp)
        self.network.train()
        estimate = self._estimate(scenes, max_disp, _ITERATIONS[number % len(_ITERATIONS)])
        loss = stereo_loss(estimate, scenes.disparity, max_disp)
        self._optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        progress = (number + 0.5) / self._schedule.steps
        share = min(progress / _WARM_UP, 1.0, math.sqrt(2) * (1 - progress))
        self._optimizer.param_groups[0]["lr"] = self._schedule.learning_rate * share
        self._optimizer.step()
        self.steps_done += 1
        return loss.detach()

    @torch.no_grad()
    def validate(self) -> float:
        """The mean error in pixels on scenes that no step trains on."""
        self.network.eval()
        errors, max_disp = [], self._ranges[0]
        for number in range(_VALIDATION_BATCHES):
            scenes = self._batch(number, max_disp)
            found = self._estimate(scenes, max_disp, _VALIDATION_ITERATIONS).disparity
            errors.append((found - scenes.disparity).abs()[in_range(scenes.disparity, max_disp)])
        return float(torch.cat(errors).mean())

    def state(self) -> dict[str, Any]:
        """Everything that `restore` needs to go on from here."""
        return {
            "steps_done": self.steps_done,
            "network": self.network.state_dict(),
            "optimizer": self._optimizer.state_dict(),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.steps_done = state["steps_done"]
        self.network.load_state_dict(state["network"])
        self._optimizer.load_state_dict(state["optimizer"])

    def _estimate(self, scenes: Scenes, max_disp: int, iterations: int) -> Estimate:
        left, right = normalized(scenes.left), normalized(scenes.right)
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._device.type == "cuda"):
            return self.network(left, right, max_disp, iterations)

    def _batch(self, number: int, max_disp: int) -> Scenes:
        first = number - number % _STEPS_PER_ATLAS
        if self._atlas is None or self._atlas[0] != first:
            count = _TEXTURES_PER_SCENE * self._schedule.batch
            self._atlas = first, make_textures(self._draws(2 * first + 1), count)
        return self._scenes(self._draws(2 * number), self._atlas[1], max_disp)

    def _draws(self, number: int) -> Draws:
        # The CPU generator reads only the low 32 bits of a seed.
        return Draws(self._schedule.seed * 1_000_003 + number, self._device)
