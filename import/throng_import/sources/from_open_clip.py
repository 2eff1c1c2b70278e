"""open_clip:NAME, open_clip:CONFIG.json, and folders that open_clip saved."""

import argparse
import json
import logging
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..messages import InputError, library, note, refusing, some, warn
from ..model import Model, StateDict, call_text
from ..preprocessing import Preprocessing, height_and_width, known_filter, per_channel, warn_of_framing
from . import lean_open_clip, two_towers
from .pretrained import DOWNLOAD_CURE, short_name, wants_own_weights

PREPROCESSING_KEYS = ("mean", "std", "interpolation", "resize_mode")
CONFIG_CURE = "Check its keys and any --arg. A size is a whole number, without quotes or a decimal point."


def preprocessing_of(config: dict[str, Any], options: argparse.Namespace) -> Preprocessing:
    if config["resize_mode"] not in ("shortest", "squash"):
        warn_of_framing(f"has resize_mode {config['resize_mode']}, and pads", options)
    return Preprocessing(
        size=height_and_width(config["size"]),
        mean=per_channel(config["mean"]),
        std=per_channel(config["std"]),
        filter=known_filter(config["interpolation"], options),
        centre_crop=1.0 if config["resize_mode"] == "shortest" else 0.0,
    )


def choose_tag(open_clip: Any, name: str, options: argparse.Namespace) -> str | None:
    tags: list[str] = open_clip.list_pretrained_tags_by_model(name)
    if options.tag and not open_clip.get_pretrained_cfg(name, options.tag):
        raise InputError(f"open_clip's {name} has no tag {options.tag}. It has: {', '.join(tags) or 'none'}.")
    if options.tag or not wants_own_weights(options):
        return options.tag or None
    if not tags:
        raise InputError(f"open_clip has no pretrained weights for {name}. Give --weights F or --random-weights.")
    note(f"variant: {tags[0]}, the first of {some(tags, 8)} (--tag)")
    return tags[0]


def register_config(open_clip: Any, path: Path) -> None:
    cure = "Give a model's configuration, with embed_dim, vision_cfg and text_cfg, or a folder that open_clip saved."
    with refusing(f"{path} cannot be read", cure):
        config = json.loads(path.read_text())
        if lacking := [key for key in ("embed_dim", "vision_cfg", "text_cfg") if key not in config]:
            raise InputError(f"{path} lacks {some(lacking)}. {cure}")
        open_clip.add_model_config(path)


def image_entries(open_clip: Any, clip: Any, state: StateDict) -> StateDict:
    """The image tower's part of a whole CLIP's state dict, with positions resampled to the tower's size."""
    if not any(name.startswith("visual.") for name in state):
        state = {f"visual.{name}": tensor for name, tensor in state.items()}
    open_clip.model.resize_pos_embed(state, clip)
    return {name.removeprefix("visual."): tensor for name, tensor in state.items() if name.startswith("visual.")}


@dataclass
class Recipe:
    """How open_clip makes the model."""

    name: str  # as create_model takes it
    arguments: dict[str, Any]  # these shape the network
    loading: dict[str, Any] = field(default_factory=dict)  # and these only fetch weights
    tag_config: dict[str, Any] = field(default_factory=dict)
    registration: str = ""  # the Python that must run first

    def call_text(self) -> str:
        return self.registration + call_text("open_clip.create_model", self.name, **self.arguments)


def find_recipe(open_clip: Any, name: str, options: argparse.Namespace) -> Recipe:
    recipe = Recipe(name.replace("/", "-"), dict(options.arg))
    if options.size:
        recipe.arguments["force_image_size"] = options.size[0] if options.size[0] == options.size[1] else options.size
    is_built_in = recipe.name in open_clip.list_models()
    if options.tag and not is_built_in:
        raise InputError(f"--tag is for open_clip's own names, such as ViT-B-32, not for {name}. Leave it out.")

    if is_built_in:
        options.tag = choose_tag(open_clip, recipe.name, options)
        recipe.tag_config = open_clip.get_pretrained_cfg(recipe.name, options.tag) if options.tag else {}
        if recipe.tag_config.get("quick_gelu"):  # or else open_clip only warns, and computes with the wrong activation
            recipe.arguments.setdefault("force_quick_gelu", True)
        if wants_own_weights(options):
            recipe.loading = {"pretrained": options.tag, "require_pretrained": True}
    elif name.endswith(".json"):
        register_config(open_clip, Path(name))
        recipe.name, recipe.registration = Path(name).stem, call_text("open_clip.add_model_config", name) + " or "
        if wants_own_weights(options):
            warn(f"{name} holds no weights, so they are random. Give --weights F, or --random-weights to mean it.")
            options.random_weights = True
    elif Path(name).is_file():
        raise InputError(f"{name} is a file, but open_clip reads a configuration only if its name ends in .json.")
    elif Path(name).is_dir() or "/" in name or ":" in name:
        recipe.name = f"local-dir:{name}" if Path(name).is_dir() else name if ":" in name else f"hf-hub:{name}"
        if wants_own_weights(options):
            recipe.loading = {"require_pretrained": True}
        else:
            recipe.arguments["load_weights"] = False
    else:
        raise InputError(f"open_clip has no model {name}. open_clip.list_models() names them all, such as ViT-B-32.")
    return recipe


def build(name: str, options: argparse.Namespace, weights: StateDict | None) -> Model:
    open_clip = library("open_clip", "open_clip_torch")
    # It would say that the weights are random, before --weights are loaded.
    logging.getLogger("open_clip.factory").addFilter(lambda record: "initialized" not in record.getMessage())
    if Path(name).name == "open_clip_config.json":
        name = str(Path(name).parent)
    recipe = find_recipe(open_clip, name, options)
    title = short_name(recipe.name if recipe.name == name.replace("/", "-") else name).removesuffix(".json")
    has_both = two_towers.wants_both(options, weights)
    with refusing(f"open_clip cannot build {name}", CONFIG_CURE if recipe.registration else DOWNLOAD_CURE):
        if has_both:  # before any weights are downloaded
            config = open_clip.get_model_config(recipe.name) | recipe.arguments
            two_towers.refuse_other_models(title, recipe.name, config)
            recipe.arguments = two_towers.scale_and_bias_arguments(config, options, weights) | recipe.arguments
        clip = open_clip.create_model(recipe.name, **({"pretrained_text": False} | recipe.loading | recipe.arguments))
        of_tag = {key: recipe.tag_config[key] for key in PREPROCESSING_KEYS if key in recipe.tag_config}
        framing = clip.visual.preprocess_cfg | of_tag
    model = Model(
        clip.visual,
        name=title,
        loads_into=recipe.call_text() + ".visual",
        preprocessing=preprocessing_of(framing, options),
        outputs_by_preference=("0", "pooled"),  # of a tower that also returns its tokens
        convert=lambda state: image_entries(open_clip, clip, state),
    )
    if not has_both:
        return model
    if recipe.loading and options.siglip and not clip.logit_bias.any():  # open_clip's filler for weights without one
        clip.logit_bias.data.fill_(recipe.arguments["init_logit_bias"])
    tokenizer = two_towers.make_tokenizer(open_clip, title, recipe.name, config, clip)
    return replace(
        model,
        module=clip,
        loads_into=recipe.call_text(),
        convert=lambda state: two_towers.all_entries(open_clip, clip, state),
        lean_forward=None if options.as_written else lean_open_clip.image_forward(clip.visual),
        image_tower="visual",
        text=two_towers.text_side(clip, tokenizer, options),
    )
