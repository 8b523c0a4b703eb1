"""The default training settings of each kind of network."""

import dataclasses

from jaxrestore.models.network import Network, takes_raw_values
from jaxrestore.models.patch_model import PatchModel
from jaxrestore.models.recipe import Recipe
from jaxrestore.models.registry import get_network_name

BLIND_MIX = "<blind_mix>"  # As `noise`: the scenes and noises of `training.synthesis`.

# The paper sets no limit on gradients. Without one, its rate diverges on high-contrast images.
PAPER_RECIPE = Recipe(clip=True, learning_rate=0.01, momentum=0.9, max_gradient=1.0)
PLAIN_RECIPE = dataclasses.replace(
    PAPER_RECIPE, optimizer="adam", learning_rate=1e-3, momentum=None, batch_size=4
)
RAW_RECIPE = Recipe(
    noise=BLIND_MIX,
    epochs=30,
    batch_size=8,
    optimizer="muon",
    learning_rate=0.002,
    momentum=None,
    max_gradient=1.0,
    loss="log_l2",
    patch=64,
    crops=1024,
    warmup_steps=40,
    linear_decay=True,
)
_BUILTIN_RECIPES = {
    "selfonn": PAPER_RECIPE,
    "cnn": PAPER_RECIPE,
    "onn": PAPER_RECIPE,
    "unet": RAW_RECIPE,
}


def get_default_recipe(network: Network | type) -> Recipe:
    cls = network if isinstance(network, type) else type(network)
    if issubclass(cls, PatchModel):
        return cls.recipe
    default = RAW_RECIPE if takes_raw_values(network) else PLAIN_RECIPE
    return _BUILTIN_RECIPES.get(get_network_name(cls), default)
