from pathlib import Path

import pytest
from PIL import Image

from jaxrestore.restore import files
from tests.io.synthetic import create_denoiser, halve, noise


@pytest.fixture(autouse=True)
def use_denoiser(monkeypatch, tmp_path):
    """Work in an empty directory with `halve` as the denoiser, which a test can replace."""

    def install_denoiser(function):
        denoiser = create_denoiser(function, stack_radius=1)
        monkeypatch.setattr(files, "load_denoiser", lambda *arguments, **options: denoiser)

    monkeypatch.chdir(tmp_path)
    install_denoiser(halve)
    return install_denoiser


def make_images(*names, seed=0, **options):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(noise(12, 20, 3, seed=seed)).save(name, **options)


def list_files(directory):
    """Return the relative names of the files under `directory` that are not hidden."""
    names = (p.relative_to(directory).as_posix() for p in Path(directory).rglob("*") if p.is_file())
    return sorted(name for name in names if "/." not in f"/{name}")
