"""The image tower of open_clip:NAME, of open_clip:CONFIG.json, and of folders that open_clip saved."""

import argparse
import json
from pathlib import Path
from typing import Any

from ..messages import InputError, library, note, refusing, some, warn
from ..model import Model, StateDict, call_text
from ..preprocessing import Preprocessing, height_and_width, known_filter, per_channel, warn_of_framing
from .pretrained import DOWNLOAD_CURE, short_name, wants_own_weights

PREPROCESSING_KEYS = ("mean", "std", "interpolation", "resize_mode")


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


def build(name: str, options: argparse.Namespace) -> Model:
    open_clip = library("open_clip", "open_clip_torch")
    if Path(name).name == "open_clip_config.json":
        name = str(Path(name).parent)
    arguments = dict(options.arg)  # these shape the network
    loading: dict[str, Any] = {}  # and these only fetch weights
    if options.size:
        arguments["force_image_size"] = options.size[0] if options.size[0] == options.size[1] else options.size
    tag_config: dict[str, Any] = {}
    registration = ""
    is_built_in = name.replace("/", "-") in open_clip.list_models()
    if options.tag and not is_built_in:
        raise InputError(f"--tag is for open_clip's own names, such as ViT-B-32, not for {name}. Leave it out.")

    if is_built_in:
        name = clip_name = name.replace("/", "-")
        options.tag = choose_tag(open_clip, name, options)
        tag_config = open_clip.get_pretrained_cfg(name, options.tag) if options.tag else {}
        if tag_config.get("quick_gelu"):  # without which open_clip only warns, and computes with the wrong activation
            arguments.setdefault("force_quick_gelu", True)
        if wants_own_weights(options):
            loading = {"pretrained": options.tag, "require_pretrained": True}
    elif name.endswith(".json"):
        register_config(open_clip, Path(name))
        clip_name, registration = Path(name).stem, call_text("open_clip.add_model_config", name) + " or "
        if wants_own_weights(options):
            warn(f"{name} holds no weights, so they are random. Give --weights F, or --random-weights to mean it.")
            options.random_weights = True
    elif Path(name).is_dir() or "/" in name or ":" in name:
        clip_name = f"local-dir:{name}" if Path(name).is_dir() else name if ":" in name else f"hf-hub:{name}"
        if wants_own_weights(options):
            loading = {"require_pretrained": True}
        else:
            arguments["load_weights"] = False
    else:
        raise InputError(f"open_clip has no model {name}. open_clip.list_models() names them all, such as ViT-B-32.")

    with refusing(f"open_clip cannot build {name}", DOWNLOAD_CURE):
        clip = open_clip.create_model(clip_name, **({"pretrained_text": False} | loading | arguments))
        config = clip.visual.preprocess_cfg | {key: tag_config[key] for key in PREPROCESSING_KEYS if key in tag_config}
    note("tower: the image tower alone")
    return Model(
        clip.visual,
        name=short_name(name).removesuffix(".json"),
        loads_into=registration + call_text("open_clip.create_model", clip_name, **arguments) + ".visual",
        preprocessing=preprocessing_of(config, options),
        outputs_by_preference=("0",),  # a tower that also returns its tokens puts the embedding first
        convert=lambda state: image_entries(open_clip, clip, state),
    )
