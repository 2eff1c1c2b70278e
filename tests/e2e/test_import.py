"""`throng-import`, called in this process, since importing PyTorch and the model libraries takes seconds."""

import argparse
import json
import runpy
import shlex
import shutil
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest
import safetensors.torch
import torch
from harness import ROOT, throng

sys.path.insert(0, str(ROOT / "import"))
from throng_import import cli, importing, inspection, options  # noqa: E402
from throng_import.messages import InputError  # noqa: E402

OWN = Path(__file__).with_name("own_models.py")
SMALL = ["--size", 12, 8]


@pytest.fixture
def call(tmp_path, capsys, monkeypatch):
    """Runs the program, and gives its status and what it wrote."""
    monkeypatch.setattr(sys, "path", list(sys.path))

    def call(*arguments, throng=None):
        capsys.readouterr()
        out = tmp_path / "model.pt2"
        status = cli.main([*map(str, arguments), "--out", str(out), "--json"], throng)
        printed = capsys.readouterr()
        if status:
            return SimpleNamespace(status=status, log=printed.err)
        return SimpleNamespace(status=0, log=printed.err, out=out, **json.loads(printed.out))

    return call


@pytest.fixture
def imported(call):
    def imported(*arguments):
        result = call(*arguments, "--force")
        assert result.status == 0, result.log
        result.program = torch.export.load(result.out)
        return result

    return imported


def built(*arguments):
    """The import up to the export, which is the slow part."""
    parsed = options.parse([*map(str, arguments), "--out", "unused.pt2"])
    model, embedder = importing.make_embedder(parsed)
    return SimpleNamespace(embedder=embedder.eval(), module=model.module, **importing.describe(model, parsed))


def original(result, state, **libraries):
    """The class that the file names, with `state` loaded strictly."""
    model = eval(result.loads_into, {"torch": torch, "runpy": runpy, **libraries})
    model.load_state_dict({name: value for name, value in state.items() if not name.startswith("throng_projection")})
    return model.eval()


def images(result, batch=5):
    return torch.randn(batch, 3, *result.input_size, generator=torch.Generator().manual_seed(7))


def own(name, **arguments):
    torch.manual_seed(0)
    return runpy.run_path(OWN)[name](**arguments)


def training_program(path, folder):
    """Makes an ordinary archive of the training graph and its constants."""
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(folder / "training.pt2", "w") as target:
        members = {name: source.read(name) for name in source.namelist()}
        members["archive/models/model.json"] = members["archive/extra/throng_training.json"]
        constants = members["archive/data/constants/training_constants_config.json"].replace(b"training_", b"")
        members["archive/data/constants/model_constants_config.json"] = constants
        members |= {name.replace("training_", ""): members[name] for name in members if "training_tensor" in name}
        for name, content in members.items():
            target.writestr(name, content)
    return torch.export.load(folder / "training.pt2")


def test_the_file_holds_both_modes_under_the_models_own_names(imported, tmp_path):
    result = imported(f"{OWN}:Awkward", *SMALL, "--mean", 0.1, 0.2, 0.3, "--colour-order", "bgr")
    model, x = own("Awkward"), images(result)
    torch.testing.assert_close(dict(result.program.state_dict), dict(model.state_dict()), rtol=0, atol=0)
    assert "no gradient: unused.weight, unused.bias." in result.log
    for batch in x, x[:1]:
        assert torch.equal(result.program.module()(batch), model.eval()(batch))

    training, outputs = training_program(result.out, tmp_path).module(), []
    for module in training, model.train():
        torch.manual_seed(1)
        outputs.append(module(x))
    assert torch.equal(*outputs)
    torch.testing.assert_close(dict(training.state_dict()), dict(model.state_dict()), rtol=0, atol=0)

    with zipfile.ZipFile(result.out) as archive:
        assert {member.compress_type for member in archive.infolist()} == {zipfile.ZIP_STORED}
        assert archive.read("archive/data/sample_inputs/model.pt") == b""
        assert sum("/weight_" in name for name in archive.namelist()) == len(model.state_dict()) - 1  # one is tied
        graph = archive.read("archive/extra/throng_training.json").decode()
        description = json.loads(archive.read("archive/extra/throng.json"))
        index = json.loads(archive.read("archive/data/weights/model_weights_config.json"))["config"]
    assert [index[name]["tensor_meta"]["requires_grad"] for name in ("first.weight", "first.bias")] == [True, False]
    assert str(OWN.parent) not in graph
    nodes = json.loads(graph)["graph_module"]["graph"]["nodes"]
    stack = next(node for node in nodes if "conv2d" in node["target"])["metadata"]["nn_module_stack"]
    assert [entry.split(",")[1] for entry in stack.split(";")] == ["", "model", "model.0"]
    assert description == {
        **{"version": 1, "name": "own_models.Awkward", "source": result.source, "loads_into": result.loads_into},
        **{"input_size": [12, 8], "mean": [0.1, 0.2, 0.3], "std": [0.5] * 3, "colour_order": "BGR"},
        **{"filter": "bilinear", "centre_crop": 0, "crop_rounding": "even"},
    }
    assert shlex.split(result.source)[1:] == ["--size", "12", "8"]  # a run's exported weights say how it took pictures


@pytest.mark.parametrize(
    ("kind", "allowed", "complaint"),
    [
        ("function", None, "module branch.0 has the autograd.Function Reversal"),
        ("tensor_hook", None, "module branch.0 has a hook on a tensor's gradient"),
        ("weight_hook", None, "module branch.0.linear has a hook on the gradient of weight"),
        ("module_hook", None, "module branch.0 has a backward hook"),
        ("reentrant", None, "module branch.0 uses reentrant checkpointing"),
        ("random", None, "module branch.0 draws from Python's or NumPy's random"),
        ("numpy", None, "module branch.0 draws from Python's or NumPy's random"),
        ("generator", None, "module branch.0 changes its attribute generator"),
        ("warm_up", None, "module branch.0 changes its attribute calls"),
        ("cumulative", None, "module branch.0.norm is a BatchNorm with momentum=None"),
        ("if", None, f"module branch.0 at {OWN}, line"),
        ("masked", None, "Pass is_causal=False with the mask"),
        ("operator", None, "module branch.0 calls the operator own_models::twice"),
        ("large_batch", None, "another path for some sizes of batch"),
        ("written_weight", None, "writes into the weight branch.0.linear.weight"),
        ("loop", None, "one size of batch only"),
        # Only the comparison of numbers can find these.
        ("traced", None, "export changes what module branch.0 computes in eval mode"),
        ("reshaped_buffer", None, "export changes the buffer branch.0.norm.running_mean"),
        ("function", "custom-backward", "export changes the gradient of branch.0.linear."),
        ("random", "python-random", "export changes what module branch.0 computes in training mode"),
    ],
)
@pytest.mark.filterwarnings("ignore:None of the inputs have requires_grad")
def test_a_model_that_export_would_change_is_refused_by_module(kind, allowed, complaint, call, tmp_path):
    result = call(f"{OWN}:Trapped", "--arg", f"kind={kind}", *SMALL, *["--allow", allowed] * bool(allowed))
    assert (result.status, complaint in result.log.splitlines()[-1]) == (2, True), result.log
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments", [["kind=checkpoint"], ["kind=harmless_function", "--allow", "custom-backward"]])
def test_what_export_keeps_is_accepted_and_the_checks_leave_no_trace(arguments, imported):
    assert not imported(f"{OWN}:Trapped", *SMALL, "--arg", *arguments).program.state_dict["scale"].any()


@pytest.mark.parametrize(
    ("form", "arguments", "of_map"),
    [
        ("map", ["--pool", "max"], lambda maps: maps.amax((2, 3))),
        ("map", ["--pool", "flatten"], lambda maps: maps.flatten(1)),
        ("map", ["--pool", "mean", "--channel-axis", 3], lambda maps: maps.mean((1, 2))),
        ("tokens", ["--pool", "class-token"], lambda maps: maps[:, :, 0, 0]),
        ("tokens", ["--pool", "mean"], lambda maps: maps.mean((2, 3))),
        ("with_norm", [], lambda maps: maps.mean((2, 3))),
        ("two", ["--output", "b"], lambda maps: 2 * maps.mean((2, 3))),
        ("logits_in_training", [], lambda maps: maps.mean((2, 3))),
    ],
)
def test_the_embedding_is_read_from_any_form_of_output(form, arguments, of_map):
    result = built(f"{OWN}:Returning", "--arg", f"form={form}", *SMALL, *arguments)
    x = images(result)
    for training in False, True:
        torch.testing.assert_close(result.embedder.train(training)(x), of_map(result.module.conv(x)))


def test_only_a_last_layer_of_imagenets_width_is_dropped_unasked(tmp_path):
    torch.save(own("classifying").state_dict(), tmp_path / "with_classifier.pt")
    for arguments, width in [
        (["--weights", tmp_path / "with_classifier.pt"], 4),
        (["--keep-classifier"], 1000),
        (["--arg", "classes=512"], 512),
        (["--arg", "classes=10", "--drop", "fc"], 4),
    ]:
        result = built(f"{OWN}:classifying", *SMALL, *arguments)
        x = images(result)
        assert result.embedder(x).shape == (5, width)
        assert torch.equal(original(result, result.module.state_dict())(x), result.embedder(x))


def test_weights_are_found_in_the_usual_wrappings_and_must_fit(tmp_path):
    state = {name: value + 1 for name, value in own("Awkward").state_dict().items() if name != "order"}
    state["order"] = torch.arange(6)

    def under(prefix):
        return {prefix + name: value for name, value in state.items()}

    def loaded(saved, *arguments):
        torch.save(saved, tmp_path / "weights.pt")
        return built(f"{OWN}:Awkward", *SMALL, "--weights", tmp_path / "weights.pt", *arguments).module.state_dict()

    with_head = {"state_dict": {**under("backbone."), "head.weight": torch.ones(2)}}
    for saved, arguments in [
        ({"args": argparse.Namespace(), "best": torch.ones(1), "model": under("module._orig_mod.")}, []),
        (with_head, ["--weights-prefix", "state_dict.backbone"]),
    ]:
        torch.testing.assert_close(dict(loaded(saved, *arguments)), state)
    for saved, complaint in [
        (with_head, "under backbone, end --weights-prefix"),
        ({"student": state, "teacher": state}, "several state dicts: student, teacher"),
        ({name: state[name] for name in state if name != "unused.bias"}, "lacks unused.bias"),
        ({**state, "extra": torch.ones(1)}, "has extra, which the model lacks"),
        ({**state, "first.bias": torch.ones(7)}, r"first.bias as \[7\] for \[6\]"),
        (torch.nn.Linear(2, 2), r"holds a pickled torch.nn.modules.linear.Linear.*nothing else is unpickled"),
    ]:
        with pytest.raises(InputError, match=complaint):
            loaded(saved)


@pytest.mark.parametrize("suffix", [".pt", ".safetensors"])
def test_exported_weights_bring_the_preprocessing_that_they_were_trained_with(suffix, call, tmp_path, capsys):
    scaling = ["--mean", 0.1, 0.2, 0.3, "--std", 0.4, 0.5, 0.6, "--colour-order", "BGR"]
    framing = ["--filter", "box", "--centre-crop", 0.75, "--crop-rounding", "down"]
    first = call(f"{OWN}:classifying", *SMALL, *scaling, *framing)
    throng("export", "--model", first.out, "--out", weights := tmp_path / f"trained{suffix}")
    again = built(f"{OWN}:classifying", "--weights", weights)
    for key in "input_size", "mean", "std", "colour_order", "filter", "centre_crop", "crop_rounding":
        assert json.dumps(getattr(again, key)) == json.dumps(getattr(first, key))
    assert shlex.split(again.source)[1:] == ["--size", "12", "8"]
    assert f"preprocessing: what {weights} was trained with" in capsys.readouterr().err

    other = built(f"{OWN}:classifying", "--weights", weights, "--size", 16, "--centre-crop", 0, "--filter", "box")
    assert (other.input_size, other.centre_crop, other.mean) == ((16, 16), 0, (0.1, 0.2, 0.3))
    (warning,) = [line for line in capsys.readouterr().err.splitlines() if line.startswith("warning")]
    assert "trained with --centre-crop 0.75, but --centre-crop 0 is given" in warning


def test_only_throngs_own_notes_are_believed(tmp_path):
    def with_notes(notes, *arguments):
        safetensors.torch.save_model(own("classifying"), tmp_path / "w.safetensors", notes)
        return built(f"{OWN}:classifying", *SMALL, "--weights", tmp_path / "w.safetensors", *arguments)

    assert with_notes({"mean": "[0.1, 0.2, 0.3]"}).mean == (0.5,) * 3
    later = {"architecture": "exported", "normalisation": "", "colour_order": "RGB", "filter": "mitchell"}
    with pytest.raises(InputError, match="its filter is 'mitchell'.*Give --filter"):
        with_notes(later)
    assert with_notes(later, "--filter", "box").filter == "box"


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_file_that_is_no_state_dict_is_told_its_own_cure(call, tmp_path):
    call(f"{OWN}:classifying", *SMALL).out.rename(tmp_path / "renamed.pt")
    (tmp_path / "step.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(64))
    torch.jit.script(torch.nn.Linear(2, 2)).save(tmp_path / "script.pt")
    for name, cure in ("renamed.pt", "throng export"), ("step.h5", "throng export"), ("script.pt", "torch.jit.load"):
        for arguments in [tmp_path / name], [f"{OWN}:classifying", "--weights", tmp_path / name]:
            result = call(*arguments)
            assert (result.status, cure in result.log) == (2, True), result.log
            assert f"--weights {tmp_path / name}" not in result.log
    assert "weights_only" not in call(f"{OWN}:classifying", "--weights", OWN).log


def test_throng_judges_the_file_before_it_takes_its_name(call, tmp_path):
    def trapped(kind, *arguments):
        return call(f"{OWN}:Trapped", *SMALL, "--arg", f"kind={kind}", *arguments, throng=Path(shutil.which("throng")))

    refused = trapped("integer_counter")
    assert refused.status == 2 and not list(tmp_path.iterdir())
    assert f'Throng refuses the file: {tmp_path / "model.pt2"} changes "branch.0.count"' in refused.log
    assert not trapped("integer_counter", "--no-inspect").inspected
    warned = trapped("batch_statistics", "--force")
    assert warned.inspected and "cannot embed with it, since aten.batch_norm.default in branch.0.norm" in warned.log


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        (None, "no throng lies beside"),
        ("#!/no/such/shell", "cannot start here"),
        ("#!/bin/sh\nexit 2", "cannot start here (status 2)"),
        ('#!/bin/sh\n[ "$2" = --help ] || exit 2', "reads no .pt2"),
        ('#!/bin/sh\n[ "$2" = --help ] && echo a .pt2', "failed with status 1"),
        ("#!/bin/sh\nexec sleep 60", "did not answer"),
    ],
)
def test_a_throng_that_gives_no_verdict_refuses_nothing(script, reason, tmp_path, capsys, monkeypatch):
    if "sleep" in str(script):
        monkeypatch.setattr(inspection, "TIME_LIMIT_S", 0.1)
    (program := tmp_path / "throng").write_text(f"{script}\n")
    program.chmod(0o755)
    assert not inspection.inspect(tmp_path / "partial.pt2", Path("M.pt2"), program if script else None)
    (line,) = capsys.readouterr().err.splitlines()
    assert "`throng inspect M.pt2` is still to be run" in line and reason in line


def test_a_size_is_written_as_for_throng():
    def size(text):
        return options.parse(["timm:any", "--out", "unused.pt2", "--size", *text.split()]).size

    assert {size(text) for text in ("64 32", "64x32", "64,32", "64, 32", "64 X 32", "[64, 32]")} == {(64, 32)}
    assert size("1,024") == size("1024") == (1024, 1024)
    for text in "64x", "3x64x32", "0", "64.5", "4097":
        with pytest.raises(SystemExit):
            size(text)


def test_a_projection_is_seeded_or_comes_from_beside_the_weights(imported, tmp_path):
    def projection(seed):
        return built(f"{OWN}:Awkward", *SMALL, "--projection", 3, "--seed", seed).embedder.throng_projection.weight

    assert torch.equal(projection(1), projection(1)) and not torch.equal(projection(1), projection(2))
    model, layer = own("Awkward").eval(), torch.nn.Linear(6, 3)
    model.first.weight.data += 1
    safetensors.torch.save_model(model, tmp_path / "trained.safetensors")  # which leaves out a tied weight's twin
    safetensors.torch.save_model(layer, tmp_path / "trained.projection.safetensors")
    arguments = [f"{OWN}:Awkward", *SMALL, "--weights", tmp_path / "trained.safetensors", "--projection"]
    result = imported(*arguments, 3)
    assert "trained.projection.safetensors" in result.log
    assert result.program.state_dict.keys() - model.state_dict() == {
        "throng_projection.weight",
        "throng_projection.bias",
    }
    torch.testing.assert_close(result.program.module()(images(result)), layer(model(images(result))))
    with pytest.raises(InputError, match="no projection from 6 to 4"):
        built(*arguments, 4)


def test_a_timm_model_keeps_its_preprocessing_and_takes_another_size(imported, tmp_path):
    import timm

    shape = {"embed_dim": 8, "depth": 1, "num_heads": 2}
    saved = timm.create_model("vit_tiny_patch16_224", **shape)
    timm.models._hub.save_for_hf(saved, tmp_path / "vit", model_args=shape, safe_serialization=True)
    result = imported(tmp_path / "vit", "--size", 48, 32, "--arg", "drop_path_rate=0.1")
    assert (result.filter, result.centre_crop, result.dimensions) == ("bicubic", 48 / 53, 8)  # timm resizes to 53 x 35
    model = original(result, result.program.state_dict, timm=timm)
    assert torch.equal(model.cls_token, saved.cls_token)
    torch.testing.assert_close(result.program.module()(images(result)), model(images(result)))

    by_name = ["timm:vit_tiny_patch16_224", "--arg", *(f"{key}={value}" for key, value in shape.items())]
    resampled = built(*by_name, "--size", 48, 32, "--weights", tmp_path / "vit/model.safetensors")
    torch.testing.assert_close(resampled.module.state_dict(), model.state_dict())
    (tmp_path / "vit/model.safetensors").unlink()
    with pytest.raises(InputError, match="--random-weights"):
        built(tmp_path / "vit")


def test_a_transformers_model_never_gets_a_random_pooler(imported, tmp_path, capsys):
    import transformers

    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
    saved = transformers.ViTForImageClassification(transformers.ViTConfig(image_size=32, **shape)).eval()
    saved.save_pretrained(folder := tmp_path / "vit")
    transformers.BitImageProcessor(size={"shortest_edge": 40}, crop_size=32).save_pretrained(folder)
    result = imported(folder, "--size", 48, 32)
    assert (result.filter, result.centre_crop, result.crop_rounding) == ("bicubic", 0.8, "down")
    assert "warning" not in result.log
    original(result, result.program.state_dict, transformers=transformers)
    expected = saved.vit(images(result), interpolate_pos_encoding=True).last_hidden_state[:, 0]
    torch.testing.assert_close(result.program.module()(images(result)), expected)

    torch.save(dict(result.program.state_dict), tmp_path / "exported.pt")
    for weights in folder / "model.safetensors", tmp_path / "exported.pt":
        again = built(*shlex.split(result.source), "--weights", weights)
        torch.testing.assert_close(again.embedder(images(result)), expected)
        original(again, result.program.state_dict, transformers=transformers)

    transformers.MobileViTImageProcessor(size={"shortest_edge": 32}, crop_size=32).save_pretrained(folder)
    flipped = built(folder)
    assert (flipped.colour_order, flipped.mean, flipped.std) == ("BGR", (0, 0, 0), pytest.approx((1, 1, 1)))
    transformers.LevitImageProcessor(size={"shortest_edge": 32}, crop_size=32).save_pretrained(folder)
    built(folder)  # whose processor enlarges by 256 / 224 and does not say so
    assert capsys.readouterr().err.count("does more than its settings tell") == 1
    with pytest.raises(InputError, match="no weights for"):
        built(folder, "--arg", "num_hidden_layers=2")
    with pytest.raises(InputError, match="no setting drop_pth"):
        built(folder, "--arg", "drop_pth=0.1")

    config = {"model_type": "mine", "auto_map": {"AutoConfig": "code.Config", "AutoModel": "code.Model"}}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match="pass --trust-remote-code"):
        built(folder)


def test_open_clips_image_tower_comes_from_a_configuration_or_a_folder(imported, tmp_path):
    import open_clip

    vision = {"image_size": 16, "patch_size": 8, "width": 8, "head_width": 4, "layers": 1}
    config = {"embed_dim": 6, "vision_cfg": vision, "text_cfg": {"vocab_size": 9, "width": 8, "heads": 2, "layers": 1}}
    clip = open_clip.CLIP(**config).eval()
    (tmp_path / "tiny.json").write_text(json.dumps(config))
    torch.save(clip.state_dict(), weights := tmp_path / "open_clip_pytorch_model.bin")
    result = imported(f"open_clip:{tmp_path}/tiny.json", "--weights", weights, "--side", "image")
    assert (result.mean, result.centre_crop) == (list(open_clip.OPENAI_DATASET_MEAN), 1)
    original(result, result.program.state_dict, open_clip=open_clip)
    expected = clip.encode_image(images(result))
    torch.testing.assert_close(result.program.module()(images(result)), expected)

    described = {"model_cfg": config, "preprocess_cfg": {"resize_mode": "squash", "std": [0.25] * 3}}
    (tmp_path / "open_clip_config.json").write_text(json.dumps(described))
    from_folder = built(tmp_path, "--side", "image")
    assert (from_folder.std, from_folder.centre_crop) == ((0.25,) * 3, 0)
    torch.testing.assert_close(from_folder.embedder(images(result)), expected)
    described["preprocess_cfg"]["std"] = [51] * 3
    (tmp_path / "open_clip_config.json").write_text(json.dumps(described))
    with pytest.raises(InputError, match="the source's std, 51 51 51, must be in"):
        built(tmp_path, "--side", "image")
    weights.unlink()
    with pytest.raises(InputError, match="--random-weights"):
        built(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["resnet18"], "Write timm:NAME"),
        (["timm:resnt18"], "Did you mean resnet18"),
        ([f"{OWN}:Akward"], "It defines: Awkward"),
        ([f"{OWN}:Returning"], "Arguments go in as --arg"),
        ([f"{OWN}:Awkward", "--size", 2], "in module model.0"),
        ([f"{OWN}:Awkward", "--weights", OWN], "cannot be read"),
        ([f"{OWN}:Awkward", "--mean", 127.5, 51, 255], "by 255, as in --mean 0.5 0.2 1."),
        ([f"{OWN}:Awkward", "--mean", -0.1], "--mean -0.1 -0.1 -0.1 must be in [0, 1]"),
        ([f"{OWN}:Awkward", "--std", 51], "as in --std 0.2 0.2 0.2."),
        ([f"{OWN}:Awkward", "--std", 0], "must be in (0, 1]"),
        ([f"{OWN}:Awkward", "--centre-crop", 224], "write --centre-crop 0.875"),
        ([f"{OWN}:Awkward", "--tag", "openai"], "--tag is for open_clip"),
        ([f"{OWN}:Returning", "--arg", "form=map"], "Choose --pool"),
        ([f"{OWN}:Returning", "--arg", "form=two"], "a [batch, 4], b [batch, 4]. Choose the embedding with --output"),
        ([f"{OWN}:Returning", "--arg", "form=only_logits_in_training"], "but [batch, 3] in training mode"),
        ([f"{OWN}:Returning", "--arg", "form=squeezed"], "squeeze()"),
    ],
)
def test_bad_input_is_refused_with_its_cure(arguments, complaint, call):
    result = call(*arguments)
    assert (result.status, complaint in result.log.splitlines()[-1]) == (2, True), result.log


def test_a_file_is_replaced_only_by_force_and_only_by_a_whole_one(call, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "model.pt2").write_text("old")
    assert "--force" in call(f"{OWN}:classifying").log
    monkeypatch.setattr("os.fsync", full_disk)
    assert call(f"{OWN}:classifying", *SMALL, "--force").status == 1
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_an_old_pytorch_is_named(call, monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.8.0+cu126")
    assert "has PyTorch 2.8.0+cu126, but throng-import needs 2.9" in call("timm:resnet18").log
