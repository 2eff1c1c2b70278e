"""`throng-import` on open_clip's models of two towers."""

import functools
import json
import math
import shlex
import sys
import zipfile

import open_clip
import pytest
import safetensors.torch
import torch
from harness import ROOT, throng
from open_clip_train.optim import make_wd_exclude
from two_towers import description_of, open_clip_model

sys.path.insert(0, str(ROOT / "import"))
from throng_import import comparison, exporting, importing, options, text_embedder, tokenizer  # noqa: E402
from throng_import.messages import InputError  # noqa: E402
from throng_import.sources import lean_open_clip  # noqa: E402

VISION = {"image_size": 16, "patch_size": 8, "width": 8, "head_width": 4, "layers": 2}
TEXT = {"context_length": 12, "width": 8, "heads": 2, "layers": 2}
SWIN = {"img_size": 16, "embed_dim": 8, "depths": [1], "num_heads": [2], "window_size": 2}
CAPTIONS = ["", "!", "a photo of a cat", "wow ! ! <end_of_text> more", "so many words " * 9]


@pytest.fixture(scope="module", autouse=True)
def merges_read_once():
    """Making a tokenizer, and its definition, would take most of these tests' time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(open_clip.factory, "SimpleTokenizer", functools.cache(open_clip.SimpleTokenizer))
        patch.setattr(tokenizer, "definition", functools.cache(tokenizer.definition))
        yield


@pytest.fixture
def source(tmp_path, monkeypatch):
    """Writes a configuration, which open_clip forgets after the test."""
    monkeypatch.setattr(open_clip.factory, "_MODEL_CONFIG_PATHS", [])
    monkeypatch.setattr(open_clip.factory, "_MODEL_CONFIGS", dict(open_clip.factory._MODEL_CONFIGS))

    def source(name="towers", vision=None, text=None, **others):
        config = {"embed_dim": 6, "vision_cfg": VISION | (vision or {}), "text_cfg": TEXT | (text or {}), **others}
        (tmp_path / f"{name}.json").write_text(json.dumps(config))
        return f"open_clip:{tmp_path / name}.json"

    return source


def built(*arguments):
    """The import up to the export, which is the slow part: the model, its image side and its description."""
    parsed = options.parse([*map(str, arguments), "--out", "unused.pt2"])
    model, embedder = importing.make_embedder(parsed)
    return model, embedder, importing.describe(model, parsed)


def assert_same_weights(found, expected):
    torch.testing.assert_close(dict(found.state_dict()), dict(expected.state_dict()), rtol=0, atol=0)


def stored_graph(path, name, folder):
    """Makes an ordinary archive of one of the further graphs and its constants, and loads it."""
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(folder / f"{name}.pt2", "w") as target:
        members = {member: source.read(member) for member in source.namelist()}
        members["archive/models/model.json"] = members[f"archive/extra/throng_{name}.json"]
        index = members[f"archive/data/constants/{name}_constants_config.json"]
        members["archive/data/constants/model_constants_config.json"] = index.replace(f"{name}_".encode(), b"")
        members |= {each.replace(f"/{name}_", "/"): members[each] for each in members if f"/{name}_tensor" in each}
        for member, content in members.items():
            target.writestr(member, content)
    return torch.export.load(folder / f"{name}.pt2")


def test_the_file_embeds_as_open_clip_does_with_and_without_padding(clip_file, tmp_path):
    clip, images = open_clip_model(clip_file), torch.randn(5, 3, 32, 32)
    torch.testing.assert_close(torch.export.load(clip_file).module()(images), clip.encode_image(images))
    tokens = open_clip.tokenize(CAPTIONS, context_length=16)
    for name in "text", "text_training":
        program = stored_graph(clip_file, name, tmp_path)
        assert program.state_dict.keys() == clip.state_dict().keys()
        for rows, count in (5, 16), (4, 7), (1, 2):
            torch.testing.assert_close(program.module()(tokens[:rows, :count]), clip.encode_text(tokens[:rows]))
    with zipfile.ZipFile(clip_file) as archive:
        assert json.loads(archive.read("archive/extra/throng_tokenizer.json"))["context"] == 16
        assert sum("/weight_" in name for name in archive.namelist()) == len(clip.state_dict())


def test_the_description_names_the_scale_and_the_bias(clip_file, siglip_file):
    assert description_of(clip_file)["text"] == {"log_scale": "logit_scale", "bias": None}
    assert description_of(clip_file)["no_decay"] == ["positional_embedding", "visual.positional_embedding"]
    assert description_of(siglip_file)["text"] == {"log_scale": "logit_scale", "bias": "logit_bias"}
    siglip = open_clip_model(siglip_file)
    assert (siglip.logit_scale.item(), siglip.logit_bias.item()) == (pytest.approx(math.log(10)), -10)


def test_random_weights_are_open_clips_for_that_seed(source):
    model, _, description = built(source(), "--seed", 5)
    torch.manual_seed(5)
    assert_same_weights(model.module, eval(description["loads_into"]))


@pytest.mark.parametrize(
    ("text", "others", "is_lean", "may_cut"),
    [
        ({"ls_init_value": 1e-5, "proj_bias": True}, {"quick_gelu": True}, True, True),
        ({"pool_type": "eos", "eos_id": 49407, "output_tokens": True}, {"custom_text": True}, True, True),
        ({"qk_norm": True}, {}, True, True),
        ({"pool_type": "first"}, {}, True, True),
        ({"pool_type": "last"}, {}, True, False),
        ({"no_causal_mask": True, "ls_init_value": 1e-7}, {}, True, False),
        ({"no_causal_mask": True, "pool_type": "last"}, {"custom_text": True}, True, False),
        ({"no_causal_mask": True, "use_pad_mask": True}, {"custom_text": True}, False, True),
        ({"embed_cls": True}, {"custom_text": True}, False, False),
    ],
)
def test_padding_is_cut_only_where_that_is_exact(text, others, is_lean, may_cut, source):
    model, _, _ = built(source(text=text, **others))
    embedder = text_embedder.make_text_embedder(model, 6)
    assert (embedder.lean_forward is not None) == is_lean
    assert (text_embedder.why_rows_stay_whole(embedder) is None) == may_cut
    tokens = open_clip.tokenize(CAPTIONS, context_length=12)
    expected = model.module.encode_text(tokens)
    with embedder.as_exported():
        torch.testing.assert_close(embedder(tokens), expected[0] if "output_tokens" in text else expected)


def test_a_tower_that_attends_to_the_padding_is_exported_for_whole_rows(source, capsys):
    model, _, _ = built(source(text={"no_causal_mask": True, "layers": 1}))
    for program in importing.export_text_side(model, 6, [], comparison.Verdict()).values():
        assert list(program.graph.nodes)[len(program.graph_signature.input_specs) - 1].meta["val"].shape[1] == 12
        assert len(program.range_constraints) == 1  # the batch
    assert "text: always 12 tokens, since the tower's result depends on the padding" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("vision", "is_lean"),
    [
        ({"image_size": [20, 27], "patch_dropout": 0.5, "output_tokens": True}, True),
        ({"pool_type": "avg", "final_ln_after_pool": True, "no_ln_pre": True, "ls_init_value": 0.5}, True),
        ({"attentional_pool": True, "attn_pooler_queries": 2, "attn_pooler_heads": 2}, True),
        ({"scale_heads": True}, False),
        ({"timm_model_name": "swin_tiny_patch4_window7_224", "timm_model_kwargs": SWIN}, False),
    ],
)
def test_each_image_tower_embeds_and_is_spared_decay_as_in_open_clip(vision, is_lean, source):
    model, embedder, description = built(source(vision=vision))
    assert (embedder.lean_forward is not None) == is_lean
    images = embedder.example(3)
    for training in False, True:
        embedder.train(training)
        torch.manual_seed(0)
        expected = model.module.encode_image(images)
        with embedder.as_exported():
            torch.manual_seed(0)
            torch.testing.assert_close(embedder(images), expected)
    is_spared, weights = make_wd_exclude(model.module), model.module.named_parameters()
    assert description["no_decay"] == [name for name, each in weights if each.dim() > 1 and is_spared(name, each)]


def test_the_comparison_finds_a_wrong_lean_form_and_a_wrong_cut(source, monkeypatch):
    def compared(*arguments, token_counts=None):
        embedder = text_embedder.make_text_embedder(built(*arguments)[0], 6)
        embedder.token_counts = token_counts
        comparison.compare(exporting.export(embedder, training=False), embedder, False, comparison.Verdict())

    with pytest.raises(InputError, match="at a batch of 3 cut to 5 tokens"):
        compared(source(text={"no_causal_mask": True, "layers": 1}), token_counts=range(2, 13))
    last_block = lean_open_clip.last_block
    monkeypatch.setattr(lean_open_clip, "last_block", lambda *arguments: last_block(*arguments[:3], False))
    with pytest.raises(InputError, match="export changes the embeddings .* Pass --as-written"):
        compared(source(text={"layers": 1}))
    compared(source(text={"layers": 1}), "--as-written")


def test_weights_come_in_open_clips_forms(source, tmp_path):
    trained = built(source(), "--siglip", "--seed", 1)[0].module
    trained.logit_scale.data.fill_(3)
    trained.logit_bias.data.fill_(-7)
    state = trained.state_dict()
    moments = {"state": {0: {"exp_avg": torch.ones(2)}}, "param_groups": []}
    wrapped = {f"module.{name}": tensor for name, tensor in state.items()}
    torch.save({"epoch": 1, "name": "run", "state_dict": wrapped, "optimizer": moments}, tmp_path / "epoch_1.pt")
    torch.save(open_clip.model.convert_to_custom_text_state_dict(state), tmp_path / "custom_text.bin")
    safetensors.torch.save_file(state, tmp_path / "plain.safetensors")
    for name in "epoch_1.pt", "custom_text.bin", "plain.safetensors":
        model, _, description = built(source(), "--weights", tmp_path / name)  # whose bias asks for one
        assert_same_weights(model.module, trained)
        assert description["text"]["bias"] == "logit_bias" and "--siglip" in shlex.split(description["source"])
        eval(description["loads_into"]).load_state_dict(state)

    changes = ["--size", 24, "--arg", "force_context_length=20", "force_custom_text=true"]
    model, _, description = built(source(), "--weights", tmp_path / "epoch_1.pt", *changes)
    open_clip.load_checkpoint(expected := eval(description["loads_into"]), str(tmp_path / "epoch_1.pt"))
    assert_same_weights(model.module, expected)
    assert model.text.context == json.loads(model.text.tokenizer)["context"] == 20

    del state["logit_bias"], state["ln_final.bias"]
    torch.save(state, tmp_path / "damaged.pt")
    with pytest.raises(InputError, match="It lacks ln_final.bias"):
        built(source(), "--weights", tmp_path / "damaged.pt")


def test_a_bias_that_the_weights_lack_starts_as_it_would_without_them(source, tmp_path):
    trained = built(source(), "--seed", 1)[0].module
    trained.logit_scale.data.fill_(3)
    torch.save(trained.state_dict(), weights := tmp_path / "open_clip_pytorch_model.bin")
    config = json.loads((tmp_path / "towers.json").read_text())
    (tmp_path / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    for arguments, bias in [
        ([source(), "--weights", weights, "--siglip"], -10),
        ([source("biased", init_logit_bias=-4), "--weights", weights], -4),
        ([tmp_path, "--siglip"], -10),
    ]:
        model, _, description = built(*arguments)
        assert (model.module.logit_scale.item(), model.module.logit_bias.item()) == (3, bias)
        assert torch.equal(model.module.text_projection, trained.text_projection)
        assert description["text"]["bias"] == "logit_bias"


def test_throngs_export_is_imported_again(siglip_file, tmp_path):
    throng("export", "--model", siglip_file, "--out", tmp_path / "exported.pt")
    line = shlex.split(description_of(siglip_file)["source"])
    model, _, description = built(*line, "--weights", tmp_path / "exported.pt", "--seed", 9)
    assert_same_weights(model.module, open_clip_model(siglip_file))
    assert description["text"] == description_of(siglip_file)["text"]


def test_what_is_for_the_image_tower_alone_imports_that_alone(source, tmp_path, capsys):
    visual = built(source(), "--seed", 1)[0].module.visual
    torch.save(visual.state_dict(), tmp_path / "visual.pt")
    for arguments in ["--side", "image"], ["--projection", 3], ["--weights", tmp_path / "visual.pt"]:
        model, _, description = built(source(), *arguments)
        assert model.module.state_dict().keys() == visual.state_dict().keys() and "text" not in description
        assert "--side image" in description["source"]
        assert "towers: the image tower alone, because of" in capsys.readouterr().err

    model, _, _ = built(source(), "--weights", tmp_path / "visual.pt", "--side", "both")
    assert "holds no text tower, so that is random" in capsys.readouterr().err
    assert_same_weights(model.module.visual, visual)
    assert torch.equal(model.module.text_projection, built(source())[0].module.text_projection)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["open_clip:coca_ViT-B-32"], "coca_ViT-B-32 is a CoCa.*--side image"),
        (["open_clip:ViT-B-16-SigLIP"], "tokenises with Hugging Face's timm/ViT-B-16-SigLIP.*--side image"),
        (["open_clip:ViT-B-32", "--side", "both", "--projection", 8], "--projection is for the image tower alone"),
        (["open_clip:ViT-B-32", "--side", "image", "--siglip"], "--siglip is for two towers"),
        ([f"open_clip:{__file__}"], "only if its name ends in .json"),
        (["timm:resnet18", "--side", "both"], "--side both is for open_clip"),
        (["timm:resnet18", "--siglip"], "--siglip is for open_clip"),
    ],
)
def test_what_throng_cannot_train_is_refused_before_it_is_built(arguments, complaint):
    with pytest.raises(InputError, match=complaint):
        built(*arguments, "--random-weights")


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ({"name": "my_siglip"}, '"siglip" in its file\'s name'),
        ({"text": {"vocab_size": 1000}}, "a vocabulary of 1,000 tokens, but its tokenizer has 49,408"),
        ({"text": {"context_length": 1}}, "a context of 1 tokens"),
        ({"text": {"tokenizer_kwargs": {"reduction_mask": "simple"}}}, "reduction_mask"),
        ({"text": {"proj_type": "none"}}, r"the text tower returns \[2, 8\], but"),
        ({"init_logit_scale": math.inf}, "logit_scale is not one finite number"),
    ],
)
def test_a_text_side_that_does_not_fit_is_refused_with_its_cure(config, complaint, source):
    parsed = options.parse([source(**config), "--out", "unused.pt2"])
    with pytest.raises(InputError, match=f"{complaint}.*With --side image"):
        importing.import_model(parsed)
    assert "text" not in built(source(**config), "--side", "image")[2]
