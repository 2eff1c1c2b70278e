"""clip.sh, from WebDataset shards to scores."""

import json

import torch
from captioned import as_members, squares, write_deck
from jobs import metrics
from pictures import write_files, write_tar
from two_towers import clip_file, open_clip_model  # noqa: F401


def test_shards_become_a_model_and_its_scores(cluster, clip_file, tmp_path):  # noqa: F811
    for shard in range(4):
        write_tar(tmp_path / f"shards/{shard:03}.tar", as_members(squares(seed=shard)))
    write_tar(tmp_path / "unseen.tar", as_members(squares(seed=9)))
    classes = {f"{caption.split()[0]}/{name}.png": image for name, (image, caption) in squares(seed=8).items()}
    (tmp_path / "templates.txt").write_text("{} at the left\n{} at the right\n")
    variables = {
        "DATA": tmp_path / "shards/{000..003}.tar",
        "MODEL": clip_file,
        "CAPTIONS": tmp_path / "unseen.tar",
        "ZERO_SHOT": write_files(tmp_path / "colours", classes),
        "TEMPLATES": tmp_path / "templates.txt",
        "DECK": write_deck(tmp_path),
        "OUTPUT": tmp_path / "run",
    }
    keys = ["train.epochs=75", "train.micro_batch=12", "optimizer.warmup_steps=10", "validation.every_steps=150"]
    cluster.finish(cluster.submit("clip", *keys, **variables))

    results = tmp_path / "run/results/checkpoint-00000300"
    validated = metrics(tmp_path / "run")[-1]["validation"]["unseen"]
    (retrieval,) = (json.loads(path.read_text()) for path in results.glob("captions-*.json"))
    assert retrieval["query_to_gallery"]["mean_rank"] == validated["image_to_text_mean_rank"]
    assert retrieval["gallery_to_query"]["mean_rank"] == validated["text_to_image_mean_rank"]
    assert validated["image_to_text_R@1"] > 0.5, "chance is 1 in 24"
    (zero_shot,) = results.glob("classify-*.json")
    assert json.loads(zero_shot.read_text())["top1"] > 0.5, "chance is 1 in 6"
    open_clip_model(clip_file).load_state_dict(torch.load(results / "model.pt"), strict=True)
    assert (results / "model.pt2").exists()
