"""The commands of docs/fine-tuning.md, as they are printed, give a better model."""

import io

import timm
import torch
from guides import Guide
from jobs import metrics
from lfw import lfw_people
from pictures import samples, write_files
from PIL import Image
from torch.nn import functional


def map_at_r(model, images):
    """With timm's own preprocessing, at the guide's size."""
    settings = timm.data.resolve_model_data_config(model) | {"input_size": (3, 112, 112)}
    transform = timm.data.create_transform(**settings)
    with torch.no_grad():
        rows = functional.normalize(model(torch.stack([transform(Image.open(io.BytesIO(e.image))) for e in images])))
    same = torch.tensor([[one.label == other.label for other in images] for one in images])
    others = int(same[0].sum()) - 1
    hits = same.gather(1, (rows @ rows.T).fill_diagonal_(-2).topk(others).indices).float()
    return float((hits * hits.cumsum(1) / torch.arange(1, others + 1)).mean())


def test_the_guide_gives_a_better_model(tmp_path):
    write_files(tmp_path / "photos", lfw_people("train", slice(30), images=8))
    Guide("fine-tuning.md").follow_in(tmp_path)

    unseen = samples(tmp_path / "data/unseen")
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
    before = map_at_r(model, unseen)
    model.load_state_dict(torch.load(tmp_path / "tuned.pt"))
    after = map_at_r(model, unseen)
    print(f"MAP@R {before:.3f} before, {after:.3f} after")
    assert after > before + 0.03
    scores = [line["score"] for line in metrics(tmp_path / "runs/fine_tune") if "score" in line]
    torch.testing.assert_close([scores[0], max(scores)], [before, after], atol=2e-3, rtol=0)
    assert "<svg" in (tmp_path / "report/index.html").read_text()
