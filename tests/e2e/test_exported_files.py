"""The files of exported towers: what `export` writes, what users save themselves, and what is refused."""

import json
import re
import shlex
import zipfile

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import timm
import torch
from exported_models import (
    SIZE,
    Awkward,
    Noisy,
    Residual,
    embedded,
    exported_state,
    import_model,
    normalised,
    random_pictures,
    save_plain,
    training,
)
from harness import ROOT, refused, run, throng
from jobs import losses
from torch import nn
from torch.nn import functional

MEAN, STD = [0.4, 0.5, 0.6], [0.2, 0.3, 0.25]


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    return random_pictures(tmp_path_factory.mktemp("pictures"))


@pytest.fixture(scope="module")
def trained(pictures, tmp_path_factory):
    """A run, its .pt2, and its embeddings. The model takes BGR, has a projection, and its deck sets another mean."""
    folder = tmp_path_factory.mktemp("trained")
    options = ["--size", *SIZE, "--projection", 6, "--std", *STD, "--colour-order", "BGR"]
    model = import_model(Awkward, folder / "start.pt2", *options)
    throng(*training(pictures[0], model, folder / "run", f"data.mean={MEAN}"))
    model.unlink()
    throng("export", "--model", folder / "run", "--out", folder / "tuned.pt2")
    return folder / "run", folder / "tuned.pt2", embedded(folder / "run", pictures[0], folder / "e.npy")


def assert_embeddings(outputs, expected):
    torch.testing.assert_close(functional.normalize(torch.as_tensor(outputs)), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(("ending", "load"), [("pt", torch.load), ("safetensors", safetensors.torch.load_file)])
def test_the_original_class_loads_the_state_dict_strictly(ending, load, trained, pictures, tmp_path):
    throng("export", "--model", trained[0], "--out", tmp_path / f"w.{ending}")
    network, projection = Awkward().eval(), nn.Linear(10, 6, bias=False)
    network.load_state_dict(load(tmp_path / f"w.{ending}"), strict=True)
    projection.load_state_dict(load(tmp_path / f"w.projection.{ending}"), strict=True)
    assert network.blocks[1].norm.num_batches_tracked == 3
    assert_embeddings(projection(network(normalised(pictures[1], MEAN, STD).flip(1))), trained[2])
    message = refused("embed", "--model", tmp_path / f"w.{ending}", "--data", pictures[0], "--out", tmp_path / "e.npy")
    assert re.search(r"throng-import \S+:Awkward .*--projection 6.* --weights", message)


def test_pytorch_runs_the_pt2_and_throng_trains_it_again(trained, pictures, tmp_path):
    program = torch.export.load(trained[1])
    assert_embeddings(program.module()(normalised(pictures[1], MEAN, STD).flip(1)), trained[2])
    assert program.state_dict["up.weight"].data_ptr() == program.state_dict["again.weight"].data_ptr()
    assert_embeddings(embedded(trained[1], pictures[0], tmp_path / "e.npy"), trained[2])
    from_file = throng(*training(pictures[0], trained[1], tmp_path / "a"))
    assert from_file["loss"] == pytest.approx(throng(*training(pictures[0], trained[0], tmp_path / "b"))["loss"])


def test_the_docs_way_to_onnx(trained, pictures, monkeypatch):
    assert "docs/own-models.md" in refused("export", "--model", trained[0], "--out", trained[0] / "m.onnx")
    (script,) = re.findall(r"```python\n([^`]*onnx[^`]*)```", (ROOT / "docs/own-models.md").read_text())
    monkeypatch.chdir(trained[1].parent)
    exec(script, {})
    inputs = normalised(pictures[1], MEAN, STD).flip(1).numpy()
    assert_embeddings(onnxruntime.InferenceSession("tuned.onnx").run(None, {"input": inputs})[0], trained[2])


def small_network():
    torch.manual_seed(1)
    network = nn.Sequential(nn.Conv2d(3, 4, 3), Residual(4), nn.AdaptiveAvgPool2d(1))
    network(torch.randn(4, 3, 8, 8))  # moves the statistics
    return network


@pytest.mark.parametrize(
    ("shapes", "options"),
    [({"batch": 5, "free": ()}, []), ({"free": (0, 2, 3), "size": (20, 40)}, ["--input-size", "32,24"])],
)
def test_a_plain_file_embeds_with_a_fixed_batch_or_a_free_size(shapes, options, pictures, tmp_path):
    network = small_network().eval()
    model = save_plain(network, tmp_path / "m.pt2", **shapes)
    found = embedded(model, pictures[0], tmp_path / "e.npy", "--mean", "0.4,0.5,0.6", "--std", 0.25, *options)
    assert_embeddings(network(normalised(pictures[1], MEAN, 0.25)).flatten(1), found)


def test_a_plain_file_serves_as_far_as_its_one_mode_allows(pictures, tmp_path):
    data, network = pictures[0], small_network()
    frozen = save_plain(network.eval(), tmp_path / "eval.pt2", batch=6, free=())
    assert "Write 6" in refused(*training(data, frozen, tmp_path / "eval"))
    log = run(*training(data, frozen, tmp_path / "eval", "train.micro_batch=6")).stderr
    assert "trained as it evaluates" in log
    assert "does not say how it takes pictures" in log
    throng("export", "--model", tmp_path / "eval", "--out", tmp_path / "eval.pt")
    state = torch.load(tmp_path / "eval.pt")
    assert torch.equal(state["1.norm.running_var"], network[1].norm.running_var)
    assert not torch.equal(state["1.norm.weight"], network[1].norm.weight)

    moving = save_plain(network.train(), tmp_path / "train.pt2")
    message = refused("embed", "--model", moving, "--data", data, "--out", tmp_path / "e.npy")
    assert "aten.batch_norm.default in 1.norm normalises by its batch" in message
    assert "cannot be validated" in refused(
        *training(data, moving, tmp_path / "train", f"validation.retrieval=[{data}]")
    )
    assert "no evaluation mode" in run(*training(data, moving, tmp_path / "train")).stderr


def test_sizes_that_the_export_did_not_trace_are_refused_or_padded(pictures, tmp_path):
    class Padding(nn.Module):
        def forward(self, images):
            images = functional.pad(images, (0, 1)) if images.shape[3] % 4 else images
            return images.mean((2, 3)) + (images.shape[0] % 2 == 1 and 1)

    model = save_plain(Padding(), tmp_path / "m.pt2", free=(0, 2, 3))
    found = embedded(model, pictures[0], tmp_path / "e.npy", "--batch", 5)
    assert_embeddings(normalised(pictures[1]).mean((2, 3)), found)
    message = refused("embed", "--model", model, "--data", pictures[0], "--out", tmp_path / "f.npy", "--input-size", 18)
    assert "% 4) == 0, which images of 18 x 18 break" in message


class Copying(nn.Sequential):
    """Changes what are copies in PyTorch's strides, and would be views in channels-last."""

    def forward(self, images):
        x = super().forward(images).relu()
        changed = x.to(memory_format=torch.channels_last).mul_(2)
        return (changed - x).flatten(2).transpose(1, 2).contiguous().add_(1).mean(1)


@pytest.mark.parametrize("decomposes", [False, True])
def test_a_plain_file_in_training_mode_moves_its_statistics(decomposes, pictures, tmp_path):
    torch.manual_seed(1)
    network, inputs = Copying(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)), normalised(pictures[1])
    program = torch.export.export(network, (inputs,))
    torch.export.save(program.run_decompositions() if decomposes else program, tmp_path / "m.pt2")
    throng(*training(pictures[0], tmp_path / "m.pt2", tmp_path / "run", "train.max_steps=1", "optimizer.lr=0"))
    state, centres = exported_state(tmp_path / "run")
    cosines, labels = functional.normalize(network(inputs)) @ functional.normalize(centres).T, pictures[2]
    expected = functional.cross_entropy(8 * (cosines - 0.4 * functional.one_hot(labels)), labels)
    assert losses(tmp_path / "run")[0][1] == pytest.approx(expected.item(), rel=1e-5)
    torch.testing.assert_close(state, network.state_dict())


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return save_plain(small_network().eval(), tmp_path_factory.mktemp("plain") / "m.pt2")


def edited(model, out, member, edit):
    """`model` with edit(JSON) applied to one member."""
    with zipfile.ZipFile(model) as source, zipfile.ZipFile(out, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            if name.endswith(member):
                edit(content := json.loads(content))
                content = json.dumps(content)
            target.writestr(name, content)
    return out


def first_node(**fields):
    return "model.json", lambda program: program["graph_module"]["graph"]["nodes"][0].update(fields)


def first_weight(**fields):
    def edit(index):
        entry = index["config"]["0.weight"]
        (entry if fields.keys() <= entry.keys() else entry["tensor_meta"]).update(fields)

    return "weights_config.json", edit


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (first_node(target="torch.ops.aten.from_file.default"), "aten.from_file.default in 0, which is not among"),
        (first_node(target="torch.ops.mylib.conv.default"), "mylib.conv.default in 0"),
        (first_node(target="os.system"), "os.system"),
        (first_node(target="torch.ops.higher_order.while_loop"), "while_loop"),
        (first_node(inputs=[{"name": "input", "arg": {"as_custom_obj": {}}}]), "as_custom_obj"),
        (first_weight(use_pickle=True), '"0.weight" as a pickle'),
        (first_weight(strides=[{"as_int": 99}] * 4), '"0.weight" reaches past'),
        (first_weight(storage_offset={"as_int": -1}), '"0.weight" has impossible sizes'),
        (first_weight(path_name="../../x"), '"0.weight" lies in an odd place'),
    ],
)
def test_what_is_unknown_or_unsafe_is_refused_by_name(change, named, plain, tmp_path):
    assert named in refused("inspect", edited(plain, tmp_path / "m.pt2", *change))


def test_a_graph_that_cannot_run_is_refused_before_a_run_folder_exists(plain, pictures, tmp_path):
    def add_groups(program):
        program["graph_module"]["graph"]["nodes"][0]["inputs"].append({"name": "groups", "arg": {"as_int": 3}})

    model = edited(plain, tmp_path / "m.pt2", "model.json", add_groups)
    message = refused(*training(pictures[0], model, tmp_path / "run", "train.micro_batch=6"), ranks=2)
    assert message.count("fails at aten.conv2d.default in 0") == 1
    assert not (tmp_path / "run").exists()


def test_a_vector_that_is_too_short_is_not_read_past_its_end(plain, pictures, tmp_path):
    def shorten(program):
        norm = next(node for node in program["graph_module"]["graph"]["nodes"] if "batch_norm" in node["target"])
        norm["target"] = "torch.ops.aten._native_batch_norm_legit_no_training.default"
        norm["inputs"] = [each for each in norm["inputs"] if each["name"] not in ("training", "cudnn_enabled")]
        norm["inputs"][0]["arg"] = {
            "as_tensor": {"name": program["graph_module"]["graph"]["inputs"][-1]["as_tensor"]["name"]}
        }

    model = edited(plain, tmp_path / "m.pt2", "model.json", shorten)
    assert "must have 3 elements" in refused(
        "embed", "--model", model, "--data", pictures[0], "--out", tmp_path / "e.npy"
    )


def test_a_run_goes_on_with_no_other_model(plain, trained, pictures):
    message = refused(*training(pictures[0], plain, trained[0]), "--accept-changes")
    assert "is another model than" in message


def test_a_flipped_bit_and_a_size_that_depends_on_the_data_are_refused(plain, tmp_path):
    weight = small_network()[0].weight.detach().numpy().tobytes()
    (tmp_path / "flipped.pt2").write_bytes(plain.read_bytes().replace(weight, weight[::-1]))
    assert "fails its checksum" in refused("inspect", tmp_path / "flipped.pt2")

    class Selecting(nn.Module):
        def forward(self, images):
            return images.mean((2, 3)) + images[images > 0].sum()

    assert "depends on the data" in refused("inspect", save_plain(Selecting(), tmp_path / "m.pt2"))


def test_the_graph_decides_the_keys_of_the_network(pictures, tmp_path):
    model = import_model(Noisy, tmp_path / "m.pt2", "--size", *SIZE, "--filter", "bicubic", "--centre-crop", 0.8)
    small = ["train.batch=12", "train.micro_batch=12"]
    job = ["plan", ROOT / "inputs/demo.toml", f"data.train={pictures[0]}", f"backbone.init={model}", *small]
    assert re.search("whose graph replaces .*backbone.widths.*data.size", run(*job).stderr)
    assert "--size 48 48" in refused(*job, "data.size=48")
    assert "--projection 32" in refused(*job, "backbone.embedding=32")
    assert "is for a native network" in refused(*job, "backbone.dropout=0.5")
    throng(*training(pictures[0], model, tmp_path / "run", "train.max_steps=1", "data.centre_crop=0"))
    resolved = (tmp_path / "run/resolved.toml").read_text()
    assert re.findall(r"^(?:size|centre_crop|filter|embedding) = (.*)", resolved, re.M)[:4] == [
        "[32, 24]",
        "0",
        '"bicubic"',
        "16",
    ]


def test_unknown_weights_get_the_line_that_would_serve(tmp_path):
    weights = tmp_path / "it's $(mine).pt"
    torch.save(timm.create_model("test_efficientnet").state_dict(), weights)
    line = refused("export", "--model", weights, "--out", tmp_path / "m.onnx").strip().splitlines()[-1]
    assert shlex.split(line) == ["throng-import", "timm:NAME", "--weights", str(weights), "--out", "model.pt2"]


def test_sixteen_bits_embed_near_fp32(trained, pictures, tmp_path):
    found = embedded(trained[0], pictures[0], tmp_path / "e.npy", "--precision", "bf16", ranks=2)
    assert 0 < np.abs((found - trained[2]).numpy()).max() < 0.02
