"""Print every benchmark's tables. On a GPU, only jaxrestore uses it; the peers stay on the CPU."""

import subprocess
import sys
from pathlib import Path

for name in ("selfonn", "layers", "boltzmann", "denoiser", "interface"):
    print(f"## {name}\n", flush=True)
    subprocess.run([sys.executable, Path(__file__).with_name(f"{name}.py")], check=True)
