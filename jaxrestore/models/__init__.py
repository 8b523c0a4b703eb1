"""Networks and trained models."""

# The classes are named by text, so that listing them imports no JAX and using one imports no other.
BUILTIN_NETWORKS = {
    "selfonn": "networks.selfonn.SelfONN",
    "cnn": "networks.selfonn.CNN",
    "onn": "networks.onn.ONN",
    "grbm": "boltzmann.families.GRBM",
    "gdbm": "boltzmann.families.GDBM",
    "dae": "autoencoder.family.DAE",
    "unet": "networks.unet.UNet",
}
DEFAULT_NETWORK = "unet"
