"""What an open_clip model has beyond its image tower: the text tower, the tokenizer, the scale and the bias."""

import argparse
import math
import re
from fnmatch import fnmatchcase
from typing import Any

import torch

from .. import tokenizer as tokenizers
from ..embedder import outputs_in
from ..messages import IMAGE_SIDE_CURE, InputError, note, refusing, warn
from ..model import StateDict, TextSide
from ..options import flag
from . import lean_open_clip

SCALE, BIAS = "logit_scale", "logit_bias"
SIGLIP = {"init_logit_scale": math.log(10), "init_logit_bias": -10}
# These change the images' embedding, which then no longer matches the captions'.
FOR_ONE_TOWER = ("projection", "output", "training_output", "pool", "channel_axis")
OTHER_MODELS = {  # by a key that only their configurations have
    "multimodal_cfg": "a CoCa or a MaMMUT, which also learns to write captions",
    "genlip_cfg": "a GenLIP, which learns to write captions",
    "genlap_cfg": "a model of sound",
    "audio_cfg": "a model of sound",
}


def has_text_tower(weights: StateDict) -> bool:
    return any(re.search(r"(^|\.)(token_embedding|text)[._]", name) for name in weights)


def wants_both(options: argparse.Namespace, weights: StateDict | None) -> bool:
    """Leaves --side image in the options if that is what they come to."""
    reason = "--side image" if options.side == "image" else ""
    reason = reason or next((flag(name) for name in FOR_ONE_TOWER if getattr(options, name)), "")
    asked_by = "--side both" if options.side == "both" else "--siglip" if options.siglip else ""
    if reason and asked_by:
        raise InputError(f"{reason} is for the image tower alone, but {asked_by} is for two towers. Leave one out.")
    if weights and not reason and not has_text_tower(weights):
        if asked_by:
            warn(f"{options.weights} holds no text tower, so that is random, with seed {options.seed}.")
        else:
            reason = f"{options.weights}, which holds no text tower"
    if reason:
        note(f"towers: the image tower alone, because of {reason}{'' if options.side else ' (--side)'}")
        options.side = "image"
    else:
        note("towers: both, with the tokenizer (--side)")
    return not reason


def refuse_other_models(title: str, name: str, config: dict[str, Any]) -> None:
    """By the configuration alone, since open_clip would go to the network for what is refused."""
    for key, kind in OTHER_MODELS.items():
        if key in config:
            raise InputError(
                f"{title} is {kind}. Throng trains two towers by CLIP's or SigLIP's loss. {IMAGE_SIDE_CURE}"
            )
    text = config["text_cfg"]
    lacking = ""
    if text.get("tokenizer_type") == "tiktoken":
        lacking = f"tiktoken's {text.get('tiktoken_name', 'cl100k_base')}"
    elif text.get("hf_tokenizer_name"):
        lacking = f"Hugging Face's {text['hf_tokenizer_name']}"
    elif ":" not in name and "siglip" in name.lower():
        lacking = 'SigLipTokenizer, as open_clip does for any configuration with "siglip" in its file\'s name'
    if lacking:
        raise InputError(
            f"{title} tokenises with {lacking}. Throng has only open_clip's SimpleTokenizer. {IMAGE_SIDE_CURE}"
        )


def scale_and_bias_arguments(
    config: dict[str, Any], options: argparse.Namespace, weights: StateDict | None
) -> dict[str, Any]:
    """For create_model. open_clip's own --siglip leaves no trace in a configuration, but it does in the weights."""
    has_bias = any(name.rpartition(".")[2] == BIAS for name in weights or {})
    if has_bias and not options.siglip and config.get("init_logit_bias") is None:
        note(f"bias: added, since {options.weights} has one (--siglip)")
        options.siglip = True
    return dict(SIGLIP) if options.siglip else {}


def make_tokenizer(open_clip: Any, title: str, name: str, config: dict[str, Any], clip: Any) -> Any:
    if not any(lean_open_clip.is_a(clip, kind) for kind in ("CLIP", "CustomTextCLIP")):
        raise InputError(f"{title} is a {type(clip).__name__}, not a CLIP or a CustomTextCLIP. {IMAGE_SIDE_CURE}")
    settings = config["text_cfg"].get("tokenizer_kwargs") or {}  # which --arg may have changed, as it may the context
    with refusing(f"open_clip cannot make the tokenizer of {title}", IMAGE_SIDE_CURE):
        tokenizer = open_clip.get_tokenizer(name, context_length=clip.context_length, **settings)
    if tokenizer.context_length != clip.context_length or clip.context_length < 2:
        raise InputError(
            f"{title} has a context of {clip.context_length} tokens, and its tokenizer one of "
            f"{tokenizer.context_length}. Both must be the same, and 2 or more. {IMAGE_SIDE_CURE}"
        )
    if tokenizer.vocab_size > clip.vocab_size:
        raise InputError(
            f"{title} has a vocabulary of {clip.vocab_size:,} tokens, but its tokenizer has {tokenizer.vocab_size:,}. "
            f"Set text_cfg's vocab_size to {tokenizer.vocab_size}. {IMAGE_SIDE_CURE}"
        )
    return tokenizer


def spared_from_decay(clip: torch.nn.Module) -> list[str]:
    """The matrices that open_clip's optimiser spares: any module may name some, whole, by a pattern or by an ending."""
    patterns = []
    for path, module in clip.named_modules():
        for method, start in (
            ("no_weight_decay", ""),
            ("no_weight_decay_patterns", ""),
            ("no_weight_decay_keywords", "*"),
        ):
            patterns += [f"{path}.{start}{each}".removeprefix(".") for each in getattr(module, method, list)()]
    matrices = [name for name, weight in clip.named_parameters() if weight.dim() > 1]
    return [name for name in matrices if any(fnmatchcase(name, pattern) for pattern in patterns)]


def all_entries(open_clip: Any, clip: Any, state: StateDict) -> StateDict:
    """A state dict as open_clip converts it on loading. The model keeps a bias, or all but the image tower, if that
    is what the state dict lacks."""
    own = clip.state_dict()
    if not has_text_tower(state):
        state = {f"visual.{name.removeprefix('visual.')}": tensor for name, tensor in state.items()}
        state |= {name: tensor for name, tensor in own.items() if not name.startswith("visual.")}
    state = open_clip.factory.convert_state_dict(clip, state)
    if "positional_embedding" in state and "positional_embedding" not in own:
        state = open_clip.model.convert_to_custom_text_state_dict(state)
    elif "positional_embedding" in own:
        state = {name.removeprefix("text."): tensor for name, tensor in state.items()}
    if BIAS in own:
        state.setdefault(BIAS, own[BIAS])
    open_clip.model.resize_pos_embed(state, clip)
    open_clip.model.resize_text_pos_embed(state, clip)
    return state


def text_side(clip: Any, tokenizer: Any, options: argparse.Namespace) -> TextSide:
    def forward(tokens: torch.Tensor) -> torch.Tensor:  # a tower that also returns its tokens puts the embedding first
        return next(outputs_in(clip.encode_text(tokens)))[1]

    try:
        definition = tokenizers.definition(tokenizer)
    except InputError as error:
        raise InputError(f"{error} {IMAGE_SIDE_CURE}") from error
    return TextSide(
        forward=forward,
        lean_forward=None if options.as_written else lean_open_clip.text_forward(clip),
        tokenizer=definition,
        context=clip.context_length,
        start_token=tokenizer.sot_token_id,
        end_token=tokenizer.eot_token_id,
        log_scale=SCALE,
        bias=None if clip.logit_bias is None else BIAS,
        no_decay=spared_from_decay(clip),
    )
