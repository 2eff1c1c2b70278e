"""open_clip's plain transformers, computed over the same modules with less work.

Patches are embedded by one product, and queries, keys and values by another. Causal attention has no mask to add. The
last block computes only the token that is pooled, and rows of tokens may be shorter than the context. Each graph that
is made so is compared with open_clip's own code.
"""

from functools import partial
from typing import Any

import torch
from torch.nn import functional

from ..model import Forward


def is_a(module: object, class_name: str) -> bool:
    """Not of a subclass, which may compute something else."""
    return type(module).__name__ == class_name and type(module).__module__.startswith("open_clip.")


def is_plain(block: Any) -> bool:
    """Such a block's attention has no norms, scales or dropout of its own."""
    return is_a(block, "ResidualAttentionBlock") and not hasattr(block, "ln_1_kv")


def attend(attention: Any, *queries_keys_values: torch.Tensor, **masking: Any) -> torch.Tensor:
    """Each tensor is [batch, tokens, width]."""
    by_head = [each.unflatten(2, (attention.num_heads, -1)).transpose(1, 2) for each in queries_keys_values]
    mixed = functional.scaled_dot_product_attention(*by_head, **masking)
    return attention.out_proj(mixed.transpose(1, 2).flatten(2))


def after_attention(block: Any, states: torch.Tensor, attended: torch.Tensor) -> torch.Tensor:
    states = states + block.ls_1(attended)
    return states + block.ls_2(block.mlp(block.ln_2(states)))


def whole_block(block: Any, states: torch.Tensor, is_causal: bool) -> torch.Tensor:
    if not is_plain(block):
        tokens = states.shape[1]
        return block(states, attn_mask=states.new_full((tokens, tokens), -torch.inf).triu(1) if is_causal else None)
    projected = functional.linear(block.ln_1(states), block.attn.in_proj_weight, block.attn.in_proj_bias)
    return after_attention(block, states, attend(block.attn, *projected.chunk(3, dim=2), is_causal=is_causal))


def token_at(states: torch.Tensor, place: int | torch.Tensor) -> torch.Tensor:
    """[batch, 1, width]. The place is the same in all rows, or [batch]."""
    if isinstance(place, int):
        return states.select(1, place).unsqueeze(1)
    return states.gather(1, place[:, None, None].expand(-1, 1, states.shape[2]))


def last_block(block: Any, states: torch.Tensor, place: int | torch.Tensor, is_causal: bool) -> torch.Tensor:
    """[batch, 1, width]: the other tokens serve only as keys and values."""
    if not is_plain(block):
        return token_at(whole_block(block, states, is_causal), place)
    attention, normed, width = block.attn, block.ln_1(states), states.shape[2]
    weights, biases = (each.split([width, 2 * width]) for each in (attention.in_proj_weight, attention.in_proj_bias))
    query = functional.linear(token_at(normed, place), weights[0], biases[0])
    keys, values = functional.linear(normed, weights[1], biases[1]).chunk(2, dim=2)
    seen = None
    if is_causal and isinstance(place, torch.Tensor):
        seen = torch.arange(states.shape[1]) <= place[:, None, None, None]
    elif is_causal and place == 0:
        keys, values = keys[:, :1], values[:, :1]
    return after_attention(block, token_at(states, place), attend(attention, query, keys, values, attn_mask=seen))


def pooled_token(transformer: Any, states: torch.Tensor, place: int | torch.Tensor, is_causal: bool) -> torch.Tensor:
    """[batch, width]: what the transformer gives at that place. One for all rows is 0 or -1."""
    *blocks, last = transformer.resblocks
    for block in blocks:
        states = whole_block(block, states, is_causal)
    return last_block(last, states, place, is_causal).squeeze(1)


def projected(pooled: torch.Tensor, projection: torch.Tensor | torch.nn.Module | None) -> torch.Tensor:
    if projection is None:
        return pooled
    return projection(pooled) if isinstance(projection, torch.nn.Module) else pooled @ projection


def embedded_patches(convolution: Any, images: torch.Tensor) -> torch.Tensor:
    """[batch, patches, width]. Patches do not overlap, so the convolution is one product."""
    height, width = convolution.kernel_size
    rows, columns = images.shape[2] // height, images.shape[3] // width
    if images.shape[2:] != (rows * height, columns * width):
        images = images[:, :, : rows * height, : columns * width]
    patches = images.unflatten(3, (columns, width)).unflatten(2, (rows, height)).permute(0, 2, 4, 1, 3, 5)
    return functional.linear(patches.flatten(3).flatten(1, 2), convolution.weight.flatten(1), convolution.bias)


def embed_images(tower: Any, images: torch.Tensor) -> torch.Tensor:
    class_tokens = tower.class_embedding.expand(images.shape[0], 1, -1)
    states = torch.cat([class_tokens, embedded_patches(tower.conv1, images)], dim=1) + tower.positional_embedding
    states = tower.ln_pre(tower.patch_dropout(states))
    if tower.pool_type == "tok" and tower.attn_pool is None:
        return projected(tower.ln_post(pooled_token(tower.transformer, states, 0, is_causal=False)), tower.proj)
    for block in tower.transformer.resblocks:
        states = whole_block(block, states, is_causal=False)
    return projected(tower._pool(states)[0], tower.proj)


def image_forward(tower: Any) -> Forward | None:
    is_known = is_a(tower, "VisionTransformer") and hasattr(tower, "_pool")
    return partial(embed_images, tower) if is_known and all(map(is_plain, tower.transformer.resblocks)) else None


def embed_tokens(tower: Any, pooling: str, end_token: int | None, tokens: torch.Tensor) -> torch.Tensor:
    place: int | torch.Tensor
    if pooling in ("first", "last"):
        place = 0 if pooling == "first" else -1
    else:
        place = (tokens if pooling == "argmax" else (tokens == end_token).int()).argmax(dim=1)
    states = tower.token_embedding(tokens) + tower.positional_embedding[: tokens.shape[1]]
    pooled = pooled_token(tower.transformer, states, place, is_causal=tower.attn_mask is not None)
    return projected(tower.ln_final(pooled), tower.text_projection)


def text_forward(clip: Any) -> Forward | None:
    if is_a(clip, "CLIP"):  # which holds its text tower's parts itself
        tower, pooling, end_token = clip, clip.text_pool_type, getattr(clip, "text_eos_id", None)
    elif is_a(clip.text, "TextTransformer") and not getattr(clip.text, "use_pad_mask", False):
        tower, pooling, end_token = clip.text, clip.text.pool_type, getattr(clip.text, "eos_id", None)
    else:
        return None
    is_known = pooling in ("first", "last", "argmax", "eos") and getattr(tower, "cls_emb", None) is None
    return partial(embed_tokens, tower, pooling, end_token) if is_known else None
