"""Severe image denoising in JAX: Self-ONNs, Boltzmann machines and a bundled blind model."""

import lazy_loader

from jaxrestore import fork_guard as fork_guard

# The names in __init__.pyi are imported on first use, which keeps `--help` and a cold start quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
