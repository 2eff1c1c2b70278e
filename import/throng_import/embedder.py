"""Wraps the model so that it takes one tensor and returns [batch, dimensions]."""

import argparse
import dataclasses
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from .messages import InputError, last_line_outside_torch, module_called, note, some, summary_of
from .model import Forward, Model, buffers_restored, example_images, set_buffer

# The wrapper's name for the model. Neither the file nor a message shows it.
INNER = "model"
NUDGE = 1 + 2**-22  # a factor that changes the last bits of an fp32 number


def own_name(name: str) -> str:
    """A path within the Embedder, as the model itself has it."""
    return "" if name == INNER else name.removeprefix(f"{INNER}.")


def outputs_in(result: object, key: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """The tensors in what a forward pass returned, under keys such as "pooler_output" or "1.features"."""
    parts: list[tuple[Any, Any]] = []
    if isinstance(result, torch.Tensor):
        yield key, result
    elif isinstance(result, Mapping):
        parts = list(result.items())
    elif isinstance(result, tuple | list):
        parts = list(zip(getattr(result, "_fields", range(len(result))), result, strict=True))
    elif dataclasses.is_dataclass(result):
        parts = [(field.name, getattr(result, field.name)) for field in dataclasses.fields(result)]
    for name, part in parts:
        yield from outputs_in(part, f"{key}.{name}" if key else str(name))


@dataclass(frozen=True)
class Readout:
    """Which output is the embedding, and how it becomes a vector."""

    key: str
    pool: str | None = None
    channel_axis: int = 1

    def __call__(self, result: object) -> torch.Tensor:
        output = dict(outputs_in(result))[self.key]
        if self.pool is None:
            return output
        if self.pool == "flatten":
            return output.flatten(1)
        places = [axis for axis in range(1, output.dim()) if axis != self.channel_axis]
        if self.pool == "class-token":
            return output.select(places[0], 0)
        return output.mean(places) if self.pool == "mean" else output.amax(places)


def assigned_buffers(model: Model, training: bool) -> list[str]:
    """The buffers that a forward pass replaces by others of the same shape and type."""
    before = dict(model.module.named_buffers())
    if not before:
        return []
    with buffers_restored(model.module), torch.no_grad():
        model.module.train(training)
        model.outputs_for(example_images(2, model.preprocessing.size))
        after = dict(model.module.named_buffers())
    replaced = [(name, old, after[name]) for name, old in before.items() if after.get(name, old) is not old]
    return [name for name, old, new in replaced if (old.shape, old.dtype) == (new.shape, new.dtype)]


class Embedder(torch.nn.Module):  # type: ignore[misc]
    """One side of a model, which is what is exported. It holds the whole model, so a graph lists every weight."""

    def __init__(self, model: Model, lean_forward: Forward | None) -> None:
        super().__init__()
        self.model = model.module
        self.lean_forward = lean_forward
        self.is_lean = False
        self.token_counts: range | None = None  # those to which rows of tokens may be cut, if they may

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.lean_forward(inputs) if self.is_lean and self.lean_forward else self.as_written(inputs)

    @contextmanager
    def as_exported(self) -> Iterator[None]:
        """Within, forward() takes the lean way if there is one."""
        self.is_lean = True
        try:
            yield
        finally:
            self.is_lean = False

    def as_written(self, inputs: torch.Tensor) -> torch.Tensor:
        """The embeddings, by the model's own code."""
        raise NotImplementedError

    def example(self, batch: int, tokens: int | None = None) -> torch.Tensor:
        """Always the same input. In rows of tokens, all beyond the first `tokens` is padding."""
        raise NotImplementedError

    def nudged(self, inputs: torch.Tensor) -> torch.Tensor:
        """The embeddings after a change in the input's last bits."""
        raise NotImplementedError


class ImageEmbedder(Embedder):
    def __init__(self, model: Model, readouts: dict[bool, Readout], projection: torch.nn.Linear | None) -> None:
        """`readouts` is indexed by whether the model is training."""
        super().__init__(model, model.lean_forward)
        self.throng_projection = projection
        self.outputs_for = model.outputs_for
        self.size = model.preprocessing.size
        self.readouts = readouts
        self.assigned_buffers = {training: assigned_buffers(model, training) for training in (False, True)}

    def as_written(self, inputs: torch.Tensor) -> torch.Tensor:
        # Export drops `self.mean = ...` in every module but the outermost, so such an assignment becomes a copy_.
        # The model works on a clone, since the backward pass may still need the old values.
        buffers = {name: self.model.get_buffer(name) for name in self.assigned_buffers[self.training]}
        for name, buffer in buffers.items():
            set_buffer(self.model, name, buffer.clone())
        embeddings = self.readouts[self.training](self.outputs_for(inputs))
        for name, buffer in buffers.items():
            buffer.copy_(self.model.get_buffer(name).detach())
            set_buffer(self.model, name, buffer)
        if embeddings.dtype != torch.float32:
            embeddings = embeddings.float()
        return embeddings if self.throng_projection is None else self.throng_projection(embeddings)

    def example(self, batch: int, tokens: int | None = None) -> torch.Tensor:
        return example_images(batch, self.size)

    def nudged(self, inputs: torch.Tensor) -> torch.Tensor:
        return self(inputs * NUDGE)


def where_raised(error: BaseException, root: torch.nn.Module) -> str:
    """The innermost module of `root` that was running, and its line."""
    paths = {id(module): path for path, module in root.named_modules()}
    path = ""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        path = paths.get(id(frame.f_locals.get("self")), path)
    return module_called(path) + last_line_outside_torch(error)


def probe(model: Model, training: bool) -> dict[str, torch.Tensor]:
    """The model's outputs for two images."""
    size = model.preprocessing.size
    try:
        with buffers_restored(model.module), torch.no_grad():
            model.module.train(training)
            result = model.outputs_for(example_images(2, size))
    except Exception as error:
        raise InputError(
            f"in {mode_called(training)}, the model fails on images of [2, 3, {size[0]}, {size[1]}], in "
            f"{where_raised(error, model.module)} ({summary_of(error)}). It must take such a tensor alone: "
            "check --size."
        ) from error
    if outputs := dict(outputs_in(result)):
        return outputs
    raise InputError(f"the model returned a {type(result).__name__} with no tensor in it. It must return embeddings.")


def mode_called(training: bool) -> str:
    return "training mode" if training else "eval mode"


def shape_of(output: torch.Tensor) -> str:
    return f"[{', '.join(['batch', *map(str, output.shape[1:])])}]" if output.dim() else "[]"


def choose_key(outputs: dict[str, torch.Tensor], given: str | None, fitting: list[str], option: str) -> str:
    """The output that the user named, or else the only one, or else the only one that fits."""
    choices = some((f"{key or 'one tensor'} {shape_of(output)}" for key, output in outputs.items()), 12)
    if given is None:
        candidates = list(outputs) if len(outputs) == 1 else fitting
        if len(candidates) != 1:
            raise InputError(f"the model returns {choices}. Choose the embedding with {option} KEY.")
        return candidates[0]
    if given not in outputs:
        raise InputError(f"{option} {given} names no output. The model returns {choices}.")
    return given


def choose_pooling(key: str, output: torch.Tensor, model: Model, options: argparse.Namespace) -> Readout:
    shape = shape_of(output)
    if output.dim() < 2 or len(output) != 2 or not output.is_floating_point():
        raise InputError(
            f"for 2 images the model returns {list(output.shape)} of {output.dtype}. Embeddings are floating-point, "
            "with the batch first."
        )
    if output.dim() == 2:
        if options.pool or options.channel_axis:
            raise InputError(f"the output {key or 'of the model'} is {shape} already. Drop --pool, or give --output.")
        return Readout(key)
    is_vector = sum(side > 1 for side in output.shape[1:]) <= 1
    default = "flatten" if is_vector else model.pool if output.dim() == 3 else model.pool and "mean"
    pool = options.pool or default
    axis = options.channel_axis or (2 if output.dim() == 3 else 1)
    if not pool:
        raise InputError(
            f"the model returns {shape}, not one vector for each image. Choose --pool "
            f"{'class-token, ' if output.dim() == 3 else ''}mean, max or flatten, and give --channel-axis unless the "
            f"channels are the {output.shape[min(axis, output.dim() - 1)]}."
        )
    if axis >= output.dim():
        raise InputError(f"--channel-axis {axis} is beyond the output {shape}, whose batch is axis 0.")
    if pool == "class-token" and output.dim() != 3:
        raise InputError(f"--pool class-token needs tokens, but the output is {shape}. Choose mean, max or flatten.")
    return Readout(key, pool, axis)


def choose_readouts(model: Model, options: argparse.Namespace) -> tuple[dict[bool, Readout], int]:
    """The readout of each mode, and the width of the embedding that they give."""
    outputs = probe(model, training=False)
    preferred = [key for key in model.outputs_by_preference if key in outputs][:1]
    vectors = [key for key, output in outputs.items() if output.dim() == 2 and output.shape[1] > 1]
    key = choose_key(outputs, options.output, preferred or vectors, "--output")
    readout = choose_pooling(key, outputs[key], model, options)
    width = dataclasses.replace(readout, key="")(outputs[key]).shape[1]
    pooling = f", pooled by {readout.pool} (--pool, --channel-axis)" if readout.pool else ""
    note(f"output: {f'{key} (--output), ' if key else ''}{shape_of(outputs[key])}{pooling}")

    in_training = probe(model, training=True)
    alike = [each for each, output in in_training.items() if output.shape == outputs[key].shape]
    training_key = choose_key(
        in_training, options.training_output, [key] if key in alike else alike, "--training-output"
    )
    if training_key not in alike:
        raise InputError(
            f"the model returns {shape_of(outputs[key])} in eval mode, but {shape_of(in_training[training_key])} in "
            "training mode. Both must be the embedding: --drop a classifier that only training applies."
        )
    if training_key != key:
        note(f"output in training mode: {training_key or 'the only one'} (--training-output)")
    return {False: readout, True: dataclasses.replace(readout, key=training_key)}, width
