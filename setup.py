from pathlib import Path

from setuptools import find_packages, setup

setup(
    name="jaxrestore",
    version="0.2.0",
    description="Severe image denoising in JAX: Self-ONNs, Boltzmann machines and a blind U-Net",
    long_description=Path(__file__).with_name("README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    license="MIT",
    python_requires=">=3.11",
    packages=find_packages(include=["jaxrestore*"]),
    package_data={"jaxrestore": ["py.typed", "__init__.pyi", "weights/*.safetensors"]},
    entry_points={"console_scripts": ["jaxrestore = jaxrestore.cli.main:main"]},
    install_requires=[
        "absl-py>=2.1",
        "filelock>=4.7",
        "flax>=0.12.8",
        "imagecodecs>=2026.3.6",
        "jax>=0.10",
        "lazy-loader>=0.4",
        "matplotlib>=3.9",
        "numpy>=2.1",
        "optax>=0.2.9",
        "orbax-checkpoint>=0.12.13",
        "Pillow>=12",
        "psutil>=5.9",
        "safetensors>=0.5",
        "scikit-image>=0.25; python_version < '3.15'",
        "scikit-image>=0.27.0rc1; python_version >= '3.15'",  # The first with wheels for it.
        "scipy>=1.14",
        "tensorstore>=0.1.80",
        "tifffile>=2026.3.3",
        "tqdm>=4.66",
    ],
    extras_require={
        "cuda": ["jax[cuda13]"],
        "tpu": ["jax[tpu]"],
        # Reading a prepared data set needs no TensorFlow; preparing CIFAR-10 or VOC does.
        "tfds": ["tensorflow-datasets>=4.9.10", "importlib_resources", "tensorflow"],
        "science": ["astropy>=7", "mrcfile>=1.5", "nibabel>=5.3"],
        "tensorboard": ["tensorboardX"],
        "dev": ["hypothesis", "import-linter", "mypy", "pytest", "pytest-xdist", "ruff", "zarr>=3"],
        "benchmarks": ["torch", "learnergy", "bm3d", "bm4d"],
    },
)
