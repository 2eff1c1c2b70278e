"""What the `throng` on PATH computes on, and the marks of tests that cannot pass on every device."""

import ctypes
import functools
import os
import shutil
from pathlib import Path

import pytest

# They open no device, so any number of their ranks can share a host.
COMMANDS_WITHOUT_DEVICE = {"pack", "plan", "inspect", "synth", "export", "keys", "home", "--help"}
SIMULATED_NOTICE = "Computing on a simulated GPU, as THRONG_DEVICE asks. Its times mean nothing.\n"


@functools.cache
def is_cuda_build() -> bool:
    """In a CUDA build `throng` is a script, and the program lies beside it."""
    program = shutil.which("throng")
    return program is not None and Path(program).with_name("throng-cuda").exists()


def is_simulated() -> bool:
    return os.environ.get("THRONG_DEVICE") == "simulated"


def is_cpu() -> bool:
    return not is_cuda_build() and not is_simulated()


def is_peak_of_small_job(peak_bytes: int) -> bool:
    """A real device's peak counts the libraries, or the context."""
    return (0 if is_simulated() else 2**24) < peak_bytes < 2**32


@functools.cache
def visible_gpus() -> int:
    driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    assert status == 0, f"this is a CUDA build, and the driver finds no GPU (error {status})"
    return count.value


def skip_without_gpus_for(subcommand: str, ranks: int) -> None:
    if is_cuda_build() and subcommand not in COMMANDS_WITHOUT_DEVICE and ranks > visible_gpus():
        pytest.skip(f"{ranks} ranks need a GPU each, and this host shows {visible_gpus()}")


def cpu_only(reason: str) -> pytest.MarkDecorator:
    """Skips a test on a GPU, and on the simulated device."""
    return pytest.mark.skipif(not is_cpu(), reason=reason)


true_times = pytest.mark.skipif(is_simulated(), reason="nothing reports the simulated GPU's times")
bit_for_bit = pytest.mark.skipif(is_cuda_build(), reason="cuDNN makes two runs differ by rounding")
