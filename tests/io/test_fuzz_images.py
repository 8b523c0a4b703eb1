import ast
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="The memory limit reads /proc.")
def test_mutated_files_are_denoised_or_refused():
    command = [sys.executable, "-m", "tests.io.fuzz_images", "0", "30"]
    process = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    outcomes = ast.literal_eval(process.stdout.splitlines()[-1])
    assert outcomes["denoised"] > 100 and outcomes["refused"] > 100
