"""The program ends without its libraries' destructors, and leaves nothing that they would have removed."""

import os
import subprocess
from pathlib import Path

from harness import PATIENCE_S, command, run


def test_libraries_are_taken_apart_only_when_one_is_preloaded():
    def runs_destructors(preloaded):
        said = run("home", env={"LD_DEBUG": "files", "LD_PRELOAD": preloaded}).stderr
        return any("calling fini" in line and "libtorch_cpu" in line for line in said.splitlines())

    assert not runs_destructors("")
    assert runs_destructors("libm.so.6")


def test_openmp_leaves_no_file_in_shared_memory():
    def files_of(pid):
        return set(Path("/dev/shm").glob(f"__KMP_REGISTERED_LIB_{pid}_*"))

    stale = files_of("*")
    arguments = ["bench", "head", "--classes", 5000, "--batch", 64, "--dim", 64, "--steps", 1]
    job = subprocess.Popen(command(*arguments), env={**os.environ, "OMP_NUM_THREADS": "2"})
    assert job.wait(PATIENCE_S) == 0
    assert files_of(job.pid) <= stale
