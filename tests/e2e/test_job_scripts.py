"""The job scripts' own logic, with the real program on one rank and a stand-in for srun. tests/slurm has real Slurm."""

import json
import os
import shutil
import subprocess
import tarfile
import tomllib
from pathlib import Path

import pytest
from devices import is_cuda_build
from harness import PATIENCE_S, ROOT, throng
from jobs import DECK, metrics, small_data, training, write_pair_list

SRUN = 'echo "$*" >>"$0.log"; while [ "${1#-}" != "$1" ]; do shift; done; exec "$@"'


class Allocation:
    """A job of one task, whose working directory is `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        (folder / "bin").mkdir()
        self.install("srun", SRUN)
        self.install("squeue", "exit 1")

    def install(self, name: str, script: str) -> None:
        (self.folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / "bin" / name).chmod(0o755)

    def run(self, script: str, *args: str, status: int = 0, **variables: object) -> str:
        job = {"SLURM_JOB_ID": 1, "SLURM_JOB_NUM_NODES": 1, "MACHINE": "local", "DECK": DECK, "OUTPUT": "run"}
        job |= {"PATH": f"{self.folder}/bin:{os.environ['PATH']}", **variables}
        done = subprocess.run(
            [ROOT / f"jobscripts/{script}.sh", *args],
            cwd=self.folder,
            env=os.environ | {name: str(value) for name, value in job.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE_S,
        )
        assert done.returncode == status, done.stdout
        return done.stdout


@pytest.fixture
def job(tmp_path: Path) -> Allocation:
    return Allocation(tmp_path)


@pytest.fixture(scope="module")
def faces(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return small_data(tmp_path_factory.mktemp("job") / "faces", "--folders")


def test_odd_paths_mean_the_same_to_the_script_and_the_program(job: Allocation, faces: Path, tmp_path: Path) -> None:
    pairs = write_pair_list(tmp_path / 'Bob\'s "hard", a\\b & c.txt', faces)
    images = shutil.make_archive(str(tmp_path / "images, [all]"), "zip", faces)
    variables = {"DATA": "${FACES}", "OUTPUT": "'a${HOME}' ", "PAIRS": pairs, "PAIR_IMAGES": images}
    log = job.run("webface42m", "train.max_steps=2", HOME="/me", FACES=faces, **variables)

    run = tmp_path / "'a/me' "
    deck = tomllib.loads((run / "resolved.toml").read_text())
    assert (deck["validation"]["pairs"], deck["validation"]["images"]) == ([str(pairs)], [images])
    assert "Exporting checkpoint-00000002.h5, the last checkpoint" in log
    (score,) = run.glob("results/checkpoint-00000002/verify-*.json")
    direct = throng("verify", "--model", run / "checkpoint-00000002.h5", "--pairs", pairs, "--images", images)
    assert json.loads(score.read_text())["auc"] == direct["auc"]
    assert metrics(run)[-1]["validation"][pairs.stem]["auc"] == pytest.approx(direct["auc"])


def test_the_log_names_a_better_checkpoint_and_export_takes_it(job: Allocation, faces: Path, tmp_path: Path) -> None:
    # Each pair is one image twice, so every model scores the same and the first stays the best.
    names = [next(person.iterdir()).relative_to(faces) for person in sorted(faces.iterdir())]
    (tmp_path / "pairs.txt").write_text("".join(f"{a} {a} 1\n" * 2 for a in names[:10]))
    arguments = ["webface42m", "train.max_steps=2", "validation.every_steps=1"]
    variables = {"DATA": faces, "PAIRS": "pairs.txt", "PAIR_IMAGES": faces}
    log = job.run(*arguments, **variables)
    assert "Exporting checkpoint-00000002.h5, the last checkpoint. checkpoint-00000001.h5 (best.h5) scored" in log
    assert "Exporting checkpoint-00000001.h5, the best" in job.run(*arguments, EXPORT="best", **variables)
    exported = [(tmp_path / f"run/results/checkpoint-0000000{step}/model.safetensors").read_bytes() for step in (1, 2)]
    throng("export", "--model", tmp_path / "run/best.h5", "--out", tmp_path / "best.safetensors")
    assert exported[0] == (tmp_path / "best.safetensors").read_bytes() != exported[1]


def test_a_pipe_source_is_neither_logged_nor_stored(job: Allocation, faces: Path, tmp_path: Path) -> None:
    with tarfile.open(tmp_path / "faces.tar", "w") as archive:
        archive.add(faces, ".")
    source = "pipe:LOGIN=me:hunter2 cat faces.tar"
    log = job.run("webface42m", "train.max_steps=1", DATA=source)
    assert throng("inspect", tmp_path / "run/packed")["images"] == 220
    assert "There is no best.h5" in log
    other = job.run("webface42m", status=2, DATA=source + " /dev/null")
    assert "was packed from a pipe: command" in other
    failed = job.run("pack", status=2, DATA=f"{faces}:pipe:LOGIN=me:hunter2 false", OUTPUT="failed")
    assert "hunter2" not in log + other + failed
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


def test_scoring_takes_tf32_after_showing_what_it_does(job: Allocation, faces: Path, tmp_path: Path) -> None:
    throng("pack", faces, "--out", tmp_path / "data")
    throng(*training(tmp_path / "data", tmp_path / "model", "train.max_steps=2"))
    pairs = write_pair_list(tmp_path / "pairs.txt", faces)
    variables = {"MODEL": "model", "PAIRS": pairs, "PAIR_IMAGES": faces}
    if not is_cuda_build():
        variables["THRONG_DEVICE"] = "simulated"

    log = job.run("evaluate", RETRIEVAL="data", **variables)
    assert "Scoring with --precision auto" in log
    (first,) = tmp_path.glob("run/scores-1/verify-*.json")
    trial = json.loads(first.read_text())["tf32_trial"]
    assert f"scores {trial['fp32_score']:.6f} in fp32 and {trial['tf32_score']:.6f} in tf32" in log
    assert log.count("so the model runs in tf32") == 2

    assert "so the model runs in" not in job.run("evaluate", EVAL_PRECISION="fp32", **variables)
    second = first.with_stem(f"{first.stem}-fp32")
    assert [json.loads(score.read_text())["precision"] for score in (first, second)] == ["tf32", "fp32"]


def pretend_to_be_built_for_gpus(job: Allocation) -> None:
    job.install(
        "throng", f'[ "$1" != plan ] || {{ shift; set -- plan --device gpu "$@"; }}; exec {shutil.which("throng")} "$@"'
    )


def test_the_plan_before_packing_is_for_the_jobs_gpus(job: Allocation, faces: Path, tmp_path: Path) -> None:
    pretend_to_be_built_for_gpus(job)
    variables = {"DATA": faces, "DECK": ROOT / "inputs/webface42m.toml", "SLURM_NTASKS": 4, "SLURM_TASKS_PER_NODE": 4}
    job.install("nvidia-smi", "echo No devices were found; exit 6")
    assert "Give sbatch --gpus-per-node=4" in job.run("webface42m", status=2, **variables)
    job.install("nvidia-smi", "echo 81920; echo 2048")
    assert "4 tasks and 2 GPUs" in job.run("webface42m", status=2, SLURM_GPUS_ON_NODE=2, **variables)
    assert "does not fit this job" in job.run("webface42m", status=2, SLURM_GPUS_ON_NODE=4, **variables)
    assert "--memory 2048MiB" in (tmp_path / "bin/srun.log").read_text()
    assert not (tmp_path / "run/packed").exists()


def test_the_plan_before_packing_is_for_the_jobs_memory(job: Allocation, faces: Path) -> None:
    arguments = ["webface42m", "data.classes=41", "train.max_steps=1"]
    assert "does not fit this job" in job.run(*arguments, status=2, DATA=faces, SLURM_MEM_PER_NODE=2)
    assert "Done" in job.run(*arguments, "--ignore-plan", DATA=faces, SLURM_MEM_PER_NODE=2)


@pytest.mark.parametrize(
    ("variables", "complaint"),
    [
        ({"PASSWORD_FILE": "hunter2"}, "PASSWORD_FILE names no file"),
        ({"PASSWORD_FILE": "${hunter2}"}, "PASSWORD_FILE names no file"),
        ({"OUTPUT": "${NOT_SET}/run"}, "OUTPUT uses ${NOT_SET}, which is not set"),
        ({"OUTPUT": "${ODD}", "ODD": "${HOME}"}, "would take"),
        ({"PAIRS": "a.txt"}, "Set PAIR_IMAGES"),
        ({"PAIRS": "a.txt:b.bin", "PAIR_IMAGES": "bin:bin"}, "2 paths for the 1 pair lists"),
        ({"PAIRS": "b.bin:bin"}, "bin in PAIRS holds no .bin"),
        ({"EXPORT": "first"}, "must be last or best"),
        ({"EVAL_PRECISION": "fast"}, "must be auto, fp32, tf32, bf16 or fp16"),
    ],
)
def test_a_wrong_variable_is_refused_before_any_step(
    job: Allocation, faces: Path, tmp_path: Path, variables: dict[str, str], complaint: str
) -> None:
    (tmp_path / "a.txt").touch()
    (tmp_path / "b.bin").touch()
    log = job.run("webface42m", status=2, DATA=faces, **variables)
    assert complaint in log
    assert "hunter2" not in log
    assert not (tmp_path / "bin/srun.log").exists()


def test_several_packed_sets_are_trained_on_together(job: Allocation, faces: Path, tmp_path: Path) -> None:
    sets = [small_data(tmp_path / name, "--first-class", first) for name, first in (("old", 0), ('new, "b"', 30))]
    job.run("webface42m", "train.max_steps=1", "data.weights=[3,1]", DATA=f"{sets[0]}:{sets[1]}")
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert [(part["name"], part["share"]) for part in summary["sets"]] == [("old", 0.75), ('new, "b"', 0.25)]
    assert summary["classes"] == 71
    assert "beside images that are not packed" in job.run("webface42m", status=2, DATA=f"{sets[0]}:{faces}")
