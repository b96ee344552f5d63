"""A model of two graphs: `enginesmith export torch pair.py:recipe`."""

import torch
from torch import nn

import enginesmith


def recipe() -> enginesmith.RecipeSet:
    torch.manual_seed(0)
    front, back, samples = nn.Linear(8, 16), nn.Linear(16, 4), list(torch.randn(4, 2, 8))
    graphs = {
        "front": enginesmith.recipe_for(front, samples),
        "back": enginesmith.recipe_for(back, [front(x).detach() for x in samples]),
    }
    return enginesmith.RecipeSet("pair", graphs)
