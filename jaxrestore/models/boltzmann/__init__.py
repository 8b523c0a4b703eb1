"""Gaussian-Bernoulli Boltzmann machines of any depth, as pure functions and as models."""

from jaxrestore.models.boltzmann.adaptive import (
    AdaptiveState,
    adaptive_init,
    adaptive_step,
    likelihood_gains,
)
from jaxrestore.models.boltzmann.cast import (
    CASTState,
    CoupledChains,
    Ladder,
    cast_init,
    cast_step,
    cast_sweep,
    couple,
)
from jaxrestore.models.boltzmann.families import GDBM, GRBM
from jaxrestore.models.boltzmann.gibbs import gibbs_sweep, inpaint_patches, sample
from jaxrestore.models.boltzmann.gradients import enhanced_gradient, likelihood_gradient
from jaxrestore.models.boltzmann.inference import (
    mean_field,
    mean_field_init,
    mean_field_update,
    reconstruct,
    update_layers,
    variational_bound,
)
from jaxrestore.models.boltzmann.machine import (
    Machine,
    energy,
    free_energy,
    hidden_probabilities,
    init_machine,
    visible_distribution,
)
from jaxrestore.models.boltzmann.partition import PartitionEstimate, ais, log_likelihood
from jaxrestore.models.boltzmann.pcd import PCDState, pcd_init, pcd_step
from jaxrestore.models.boltzmann.pretraining import (
    PretrainState,
    clamp_codes,
    pretrain_init,
    pretrain_step,
)
from jaxrestore.models.boltzmann.visualization import mosaic, project_filters

__all__ = [
    "GDBM",
    "GRBM",
    "AdaptiveState",
    "CASTState",
    "CoupledChains",
    "Ladder",
    "Machine",
    "PCDState",
    "PartitionEstimate",
    "PretrainState",
    "adaptive_init",
    "adaptive_step",
    "ais",
    "cast_init",
    "cast_step",
    "cast_sweep",
    "clamp_codes",
    "couple",
    "energy",
    "enhanced_gradient",
    "free_energy",
    "gibbs_sweep",
    "hidden_probabilities",
    "init_machine",
    "inpaint_patches",
    "likelihood_gains",
    "likelihood_gradient",
    "log_likelihood",
    "mean_field",
    "mean_field_init",
    "mean_field_update",
    "mosaic",
    "pcd_init",
    "pcd_step",
    "pretrain_init",
    "pretrain_step",
    "project_filters",
    "reconstruct",
    "sample",
    "update_layers",
    "variational_bound",
    "visible_distribution",
]
