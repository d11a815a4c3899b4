"""Programs and data that a machine may lack."""

import os
import shutil
import sys
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]
BIN = Path(sys.executable).parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")


def lacking(what):
    """Skip, except where everything is supposed to be installed."""
    if os.environ.get("RAILWATCH_TEST_STRICT"):
        pytest.fail(f"needs {what}")
    pytest.skip(f"needs {what}")


def program(name, path=None):
    return shutil.which(name, path=path or f"{os.environ['PATH']}:/usr/sbin:/sbin") or lacking(
        f"the program {name}"
    )


def kubernetes(program="helm"):
    """The folder of its programs."""
    folder = CACHE / "railwatch-kubernetes/bin"
    return folder if (folder / program).exists() else lacking("Kubernetes' programs (`make kubernetes`)")


def rocm_smi():
    path = CACHE / "railwatch-rocm-smi/bin/rocm-smi"
    return path if path.exists() else lacking("AMD's rocm-smi (`make rocm-smi`)")


def torch_python():
    python = Path(os.environ.get("RAILWATCH_TEST_TORCH", REPOSITORY / ".venv-torch/bin/python"))
    return python if python.exists() else lacking("torch (`make torch`)")


def old_torch_python():
    python = CACHE / "railwatch-old-torch/bin/python"
    return python if python.exists() else lacking("an older torch (`make old-torch`)")


def new_slurm():
    """The root of a file system that has Slurm 24.11."""
    folder = CACHE / "railwatch-slurm"
    return folder / "root" if (folder / "packages").exists() else lacking("Slurm 24.11 (`make slurm`)")


def capture(relative):
    """A public capture. They are not part of the project, so their absence is never a failure."""
    path = REPOSITORY.parent / "shared/data" / relative
    return path if path.exists() else pytest.skip("needs the public captures in ../shared/data")
