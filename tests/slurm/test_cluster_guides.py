"""The cluster's guides, as their pages print them. Paths move into the test's folder, and the decks are small."""

import csv
import itertools
import json
import pickle
import re
import subprocess
from pathlib import Path

import pytest
import torch
from captioned import COLOURS, as_members, squares, write_deck
from download import People, people_in, write_download
from guides import Guide
from harness import throng
from jobs import DECK, metrics, wait_until
from pictures import write_files, write_tar
from slurm import TWO_TASKS, Cluster
from two_towers import clip_file, open_clip_model  # noqa: F401

ON_TWO_TASKS = " ".join(TWO_TASKS)


def follow(cluster: Cluster, guide: Guide, **variables: object) -> Guide:
    """After each command it waits until the queue is empty. A job whose number sbatch printed must end well."""

    def shell(script: str) -> subprocess.CompletedProcess[str]:
        done = cluster.run("bash", "-c", script, check=False, SBATCH_OUTPUT=cluster.folder / "%j.out", **variables)
        for job in re.findall(r"^Submitted batch job (\d+)$", done.stdout, re.MULTILINE):
            cluster.finish(job)
        wait_until(lambda: not cluster.run("squeue", "--noheader").stdout, every_s=0.5)
        return done

    return guide.follow(shell)


def paths_in(folder: Path) -> dict[str, str]:
    (folder / "scratch").mkdir()
    return {"/scratch/": f"{folder}/scratch/", "/data/": f"{folder}/data/"}


def write_small_deck(folder: Path) -> Path:
    """One epoch of the fixtures' 220 images, which is 13 steps."""
    text = DECK.read_text().replace("epochs = 10000", "epochs = 1")
    (folder / "deck.toml").write_text(text.replace("[data]", "[data]\nclasses = 41\nimages = 220"))
    return folder / "deck.toml"


def result(folder: Path, kind: str):
    (path,) = folder.glob(f"{kind}-*.json")
    return json.loads(path.read_text())


def write_test_sets(folder: Path, people: People) -> None:
    """bins/lfw.bin, and IJBC with a template for each of two images of ten people."""
    images = [image for person in people.values() for image in list(person.values())[:2]][:20]
    pairs = list(itertools.combinations(range(len(images)), 2))
    same = [first // 2 == second // 2 for first, second in pairs]
    landmarks = "5.5 7.4 10.5 7.4 8 10.2 5.9 13.2 10.1 13.2"  # ArcFace's, in 16 pixels
    lists = {
        "name_5pts_score": [f"{number}.jpg {landmarks} 1" for number in range(len(images))],
        "face_tid_mid": [f"{number}.jpg {number} {number}" for number in range(len(images))],
        "template_pair_label": [f"{a} {b} {flag:d}" for (a, b), flag in zip(pairs, same, strict=True)],
    }
    files = {"bins/lfw.bin": pickle.dumps(([images[number] for pair in pairs for number in pair], same))}
    files |= {f"IJBC/loose_crop/{number}.jpg": image for number, image in enumerate(images)}
    files |= {f"IJBC/meta/ijbc_{name}.txt": "\n".join(lines).encode() for name, lines in lists.items()}
    write_files(folder, files)


def test_the_download_becomes_a_scored_model(cluster: Cluster, folders: Path, tmp_path: Path) -> None:
    (tmp_path / "data").mkdir()
    write_download(tmp_path / "data/WebFace42M", people_in(folders), tmp_path / "typed", zips=9)
    write_test_sets(tmp_path / "data", people_in(folders))
    changes = paths_in(tmp_path) | {
        "~/": f"{tmp_path}/",
        "read -rsp": f"read <{tmp_path}/typed -rsp",
        ". modules/delta.sh": "export MACHINE=local PACK_SBATCH_OPTIONS=--ntasks-per-node=2",
        "--nodes=4 ": "",
        "sbatch ": f"sbatch {ON_TWO_TASKS} ",
        "00207380": "00000013",
    }
    guide = follow(cluster, Guide("webface42m.md", changes), DECK=write_small_deck(tmp_path))

    assert (tmp_path / "webface.password").stat().st_mode & 0o777 == 0o600
    assert re.findall(r"^ +(\d+) .* yes ", guide.output("throng plan"), re.MULTILINE) == ["8", "16", "32"]
    assert "220 images of 41 classes" in guide.output("throng inspect")
    run = tmp_path / "scratch/run1"
    assert {"model.pt", "model.safetensors", "model.onnx"} <= set(guide.output("ls ").split())
    results = run / "results/checkpoint-00000013"
    verified = throng("verify", "--model", results / "model.pt", "--pairs", tmp_path / "data/bins/lfw.bin")
    assert result(results, "verify")["auc"] == pytest.approx(verified["auc"], abs=2e-3)
    assert metrics(run)[-1]["validation"]["lfw"]["auc"] == pytest.approx(verified["auc"], abs=2e-3)
    ijb = throng("ijb", "--model", results / "model.pt", "--root", tmp_path / "data/IJBC")["verification"]
    (scores,) = (tmp_path / "scratch/scores").glob("scores-*")
    for folder in results, scores:
        assert result(folder, "ijb")["verification"]["auc"] == pytest.approx(ijb["auc"], abs=2e-3)
    assert result(scores, "verify")["auc"] == pytest.approx(verified["auc"], abs=2e-3)


def test_shards_become_two_towers_and_their_scores(cluster, clip_file, tmp_path):  # noqa: F811
    data = tmp_path / "data"
    for shard in range(4):
        write_tar(data / f"cc12m/{shard:05}.tar", as_members(squares(seed=shard)))
    write_tar(data / "val.tar", as_members(squares(seed=9)))
    pictures = squares(seed=8).items()
    classes = {f"n{COLOURS.index(caption.split()[0]):08}/{name}.png": image for name, (image, caption) in pictures}
    write_files(data / "imagenet/val", classes)
    (data / "names.txt").write_text("\n".join(COLOURS))
    (data / "templates.txt").write_text("{} at the left\n{} at the right\n")
    keys = "train.epochs=75 train.micro_batch=12 optimizer.warmup_steps=10 validation.every_steps=150"
    changes = paths_in(tmp_path) | {
        "python $(which throng-import) open_clip:ViT-B-16 --random-weights --out": f"cp {clip_file}",
        "01242": "00003",
        "MACHINE=spack": "MACHINE=local",
        "--nodes=2 --gpus-per-node=4": ON_TWO_TASKS,
        "clip.sh": f"clip.sh {keys}",
    }
    follow(cluster, Guide("two-towers.md", changes, headings="On a cluster"), DECK=write_deck(tmp_path))

    results = tmp_path / "scratch/clip/results/checkpoint-00000300"
    validated = metrics(tmp_path / "scratch/clip")[-1]["validation"]["val"]
    retrieval = result(results, "captions")
    assert retrieval["query_to_gallery"]["mean_rank"] == validated["image_to_text_mean_rank"]
    assert retrieval["gallery_to_query"]["mean_rank"] == validated["text_to_image_mean_rank"]
    assert validated["image_to_text_R@1"] > 0.5, "chance is 1 in 24"
    assert result(results, "classify")["top1"] > 0.5, "chance is 1 in 6"
    open_clip_model(clip_file).load_state_dict(torch.load(results / "model.pt"), strict=True)
    assert (results / "model.pt2").exists()


def test_the_scaling_series_are_measured_drawn_and_costed(cluster: Cluster, packed: Path, tmp_path: Path) -> None:
    changes = {
        "/scratch/": f"{tmp_path}/scratch/",
        "MACHINE=spack": "MACHINE=local",
        "inputs/webface42m_large.toml": write_small_deck(tmp_path),
        "64 128 256 512": "1 2",
        "--ranks 256": "--ranks 1",
    }
    sizes = {"STEPS": 6, "MICRO_BATCH": 4, "SIZE": 16, "CLASSES_PER_RANK": 50, "TASKS_PER_NODE": 1}
    follow(cluster, Guide("scaling.md", changes), DATA=packed, **sizes)

    output = tmp_path / "scratch/scaling"
    logs = "".join(path.read_text() for path in output.glob("*.log"))
    assert "error" not in logs, logs
    with open(output / "report/table.csv") as table:
        points = {row["run"]: row for row in csv.DictReader(table) if row["basis"] != "projection"}
    assert {name: (int(row["batch"]), int(row["classes"]), int(row["nodes"])) for name, row in points.items()} == {
        "strong-shared-1": (16, 41, 1),
        "strong-shared-2": (16, 41, 2),
        "strong-split-2": (16, 41, 2),
        "weak-shared-1": (8, 41, 1),
        "weak-shared-2": (16, 41, 2),
        "weak-split-2": (8, 41, 2),
        "classes-shared-1": (8, 50, 1),
        "classes-shared-2": (16, 100, 2),
        "classes-split-2": (8, 100, 2),
    }
    assert all(float(row["step s"]) > 0 for row in points.values())
    assert "Not projected, since" in (output / "report/index.html").read_text()  # a split series has one point
    assert (packed / "dataset.h5").exists()

    proposal = tmp_path / "scratch/proposal"
    assert (proposal / "speed-up.pdf").read_bytes().startswith(b"%PDF")
    node_hours = re.search(r"^Node-hours: .* = (\S+)$", (proposal / "campaign.txt").read_text(), re.MULTILINE)[1]
    assert float(node_hours) == pytest.approx(6 * 220 / float(points["strong-shared-1"]["images/s"]) / 3600, rel=0.01)
