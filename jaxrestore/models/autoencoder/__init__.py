"""Denoising autoencoders of any depth, with tied weights, as pure functions and as a model."""

from jaxrestore.models.autoencoder.family import DAE
from jaxrestore.models.autoencoder.learning import (
    AutoencoderState,
    corrupt,
    finetune_init,
    finetune_loss,
    finetune_step,
    layer_init,
    layer_loss,
    layer_step,
)
from jaxrestore.models.autoencoder.network import (
    Autoencoder,
    decode,
    encode,
    init_autoencoder,
    reconstruct,
)

__all__ = [
    "DAE",
    "Autoencoder",
    "AutoencoderState",
    "corrupt",
    "decode",
    "encode",
    "finetune_init",
    "finetune_loss",
    "finetune_step",
    "init_autoencoder",
    "layer_init",
    "layer_loss",
    "layer_step",
    "reconstruct",
]
