"""hf:NAME, and folders that save_pretrained wrote."""

import argparse
import inspect
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ..messages import InputError, library, note, refusing, some, warn
from ..model import Model, StateDict, call_text
from ..preprocessing import Preprocessing, height_and_width
from . import image_processor
from .pretrained import DOWNLOAD_CURE, short_name, wants_own_weights

# What a checkpoint holds beside its image tower.
OTHER_PARTS = (
    *("classifier", "cls_classifier", "distillation_classifier"),
    *("text_model", "text_projection", "logit_scale", "logit_bias"),
)


@dataclass
class Recipe:
    """The calls that build the model, kept as data so that they can be both made and written down."""

    transformers: Any
    name: str
    model_class: str
    config_class: str
    settings: dict[str, Any]  # of the configuration
    trust: dict[str, bool]
    has_pooler: bool = True

    @property
    def constructor_arguments(self) -> dict[str, bool]:
        return {} if self.has_pooler else {"add_pooling_layer": False}

    @property
    def pretrained_arguments(self) -> dict[str, Any]:
        return self.settings | self.trust | self.constructor_arguments

    def pretrained(self) -> tuple[torch.nn.Module, dict[str, Any]]:
        maker = getattr(self.transformers, self.model_class)
        arguments = {"trust_remote_code": False} | self.pretrained_arguments
        module, report = maker.from_pretrained(self.name, output_loading_info=True, **arguments)
        return module, report

    def pretrained_text(self) -> str:
        return call_text(f"transformers.{self.model_class}.from_pretrained", self.name, **self.pretrained_arguments)

    def untrained(self) -> torch.nn.Module:
        config_maker, maker = (getattr(self.transformers, name) for name in (self.config_class, self.model_class))
        config = config_maker.from_pretrained(self.name, **self.settings, **self.trust)
        if self.model_class == "AutoModel":
            return maker.from_config(config, trust_remote_code=bool(self.trust), **self.constructor_arguments)
        return maker(config, **self.constructor_arguments)

    def untrained_text(self) -> str:
        config = call_text(
            f"transformers.{self.config_class}.from_pretrained", self.name, **self.settings, **self.trust
        )
        maker = "AutoModel.from_config" if self.model_class == "AutoModel" else self.model_class
        rest = "".join(f", {key}={value}" for key, value in (self.trust | self.constructor_arguments).items())
        return f"transformers.{maker}({config}{rest})"


def recipe_for(transformers: Any, name: str, options: argparse.Namespace) -> Recipe:
    try:
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=options.trust_remote_code)
    except ValueError as error:
        if "trust_remote_code" not in str(error):
            raise
        raise InputError(
            f"{name} brings Python code of its own. To run that code, pass --trust-remote-code."
        ) from error
    if config.model_type == "timm_wrapper":
        raise InputError(f"{name} is a timm model. Write timm:{name}.")
    trust = {"trust_remote_code": True} if options.trust_remote_code else {}
    recipe = Recipe(transformers, name, "AutoModel", "AutoConfig", dict(options.arg), trust)

    whole, config = config, getattr(config, "vision_config", None) or config
    stem = type(config).__name__.removesuffix("Config")
    if "Vision" in stem:
        was_projected = config is not whole or f"{stem}ModelWithProjection" in (config.architectures or [])
        candidates = [f"{stem}ModelWithProjection"] * was_projected + [f"{stem}Model"]
        if found := next((each for each in candidates if hasattr(transformers, each)), None):
            recipe.model_class, recipe.config_class, recipe.trust = found, type(config).__name__, {}
            note(f"tower: the image tower alone, {found}")
            if found.endswith("WithProjection"):  # the tower's own configuration has only a default for this
                recipe.settings.setdefault("projection_dim", whole.projection_dim)
    if unknown := [key for key in options.arg if not hasattr(config, key) and key != "attn_implementation"]:
        rates = [key for key in config.to_dict() if "drop" in key]
        raise InputError(
            f"{type(config).__name__} has no setting {some(unknown)}. It has, among others: {some(rates)}."
        )
    return recipe


def pooler_entries(names: Any) -> list[str]:
    return [name for name in names if "pooler" in name.split(".")]


def can_omit_pooler(module: torch.nn.Module) -> bool:
    return "add_pooling_layer" in inspect.signature(type(module).__init__).parameters


def load_pretrained(recipe: Recipe) -> torch.nn.Module:
    module, report = recipe.pretrained()
    if pooler_entries(report["missing_keys"]) and can_omit_pooler(module):
        recipe.has_pooler = False
        module, report = recipe.pretrained()
    if missing := sorted(name for name in report["missing_keys"] if not name.endswith("num_batches_tracked")):
        raise InputError(
            f"{recipe.name} has no weights for {some(missing)} of {type(module).__name__}, which would be random. "
            "Check any --arg, or build the model in a FILE.py:FUNCTION."
        )
    if left_out := sorted({name.partition(".")[0] for name in report["unexpected_keys"]}):
        note(f"left out of the checkpoint: entries of {some(left_out)}, which {type(module).__name__} does not use")
    return module


def build_untrained(recipe: Recipe, weights: StateDict | None) -> torch.nn.Module:
    module = recipe.untrained()
    lacks_pooler = weights is not None and not pooler_entries(weights)
    if lacks_pooler and pooler_entries(module.state_dict()) and can_omit_pooler(module):
        recipe.has_pooler = False
        module = recipe.untrained()
    return module


def converted(module: Any, recipe: Recipe, state: StateDict) -> StateDict:
    """A checkpoint's entries under the class's names, which transformers changes from version to version."""
    loaded, report = type(module).from_pretrained(
        None, config=module.config, state_dict=state, output_loading_info=True, **recipe.constructor_arguments
    )
    found = {name: tensor for name, tensor in loaded.state_dict().items() if name not in report["missing_keys"]}
    return found | {name: torch.empty(0) for name in report["unexpected_keys"]}


def preprocessing_of(recipe: Recipe, model_size: tuple[int, ...], options: argparse.Namespace) -> Preprocessing:
    folder = Path(recipe.name)
    if folder.is_dir() and not any(folder.glob("*processor_config.json")):
        if not (options.mean and options.std):
            warn(f"{folder} holds no image processor, so the preprocessing is Throng's default. Give --mean and --std.")
        return Preprocessing(size=model_size)
    try:
        with refusing(f"{recipe.name}'s image processor cannot be used", "Give --mean and --std to do without it."):
            maker = recipe.transformers.AutoImageProcessor
            processor = maker.from_pretrained(recipe.name, trust_remote_code=options.trust_remote_code)
            return image_processor.preprocessing_of(processor, model_size, options)
    except InputError:
        if not (options.mean and options.std):
            raise
        warn(f"{recipe.name}'s image processor cannot be used, so what the options leave open is Throng's default.")
        return Preprocessing(size=model_size)


def build(name: str, options: argparse.Namespace, weights: StateDict | None) -> Model:
    transformers = library("transformers", "transformers")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    with refusing(f"transformers cannot build {name}", DOWNLOAD_CURE):
        recipe = recipe_for(transformers, name, options)
        module = load_pretrained(recipe) if wants_own_weights(options) else build_untrained(recipe, weights)
    if not recipe.has_pooler:
        note("pooler: left out, since the weights have none")
    takes = inspect.signature(module.forward).parameters
    if next(iter(takes)) not in ("pixel_values", "x", "image", "images"):
        raise InputError(
            f"{type(module).__name__} takes {next(iter(takes))} first, not images. Give an image model, or return "
            "its image tower from a FILE.py:FUNCTION."
        )

    model_size = height_and_width(getattr(module.config, "image_size", None) or 224)
    preprocessing = preprocessing_of(recipe, model_size, options)
    forward_arguments = {}
    if "interpolate_pos_encoding" in takes and (options.size or preprocessing.size) != model_size:
        forward_arguments["interpolate_pos_encoding"] = True
        note(f"positions: resampled from {model_size[0]} x {model_size[1]}, by interpolate_pos_encoding=True")
    loads_into = recipe.pretrained_text() if wants_own_weights(options) else recipe.untrained_text()
    has_class_token = any("cls_token" in key or "class_embedding" in key for key in module.state_dict())
    return Model(
        module,
        name=short_name(name),
        loads_into=loads_into + ("" if module.dtype == torch.float32 else ".float()"),
        preprocessing=preprocessing,
        forward_arguments=forward_arguments,
        outputs_by_preference=("image_embeds", "pooler_output", "last_hidden_state"),
        pool="class-token" if has_class_token else "mean",
        dropped=OTHER_PARTS,
        convert=lambda state: converted(module.float(), recipe, state),
    )
