"""The import, from the options to the archive's bytes."""

import argparse
import io
import random
import sys
from collections.abc import Mapping
from typing import Any

import torch

from . import archive, sources
from .comparison import TOLERANCE, Verdict, compare, difference
from .embedder import Embedder, ImageEmbedder, choose_readouts, own_name, probe
from .exporting import export, quietly
from .hazards import refuse_hazards, refusing_writes_to_weights
from .messages import InputError, note, refusing, some
from .model import Model, buffers_restored, tensors_of
from .options import repeating_line
from .text_embedder import export_text, make_text_embedder, note_scale_and_bias
from .trained_preprocessing import adopt_trained_preprocessing
from .weights import PROJECTION, load_weights, make_projection
from .weights_file import read_weights


def seed_everything(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)


def make_plain(model: Model) -> None:
    """Leaves each tensor on the CPU, dense, in a storage of its own size, and in fp32 unless it holds integers."""
    if hasattr(model.module, PROJECTION):
        raise InputError(f"the model has an attribute {PROJECTION}, a name that Throng keeps for itself. Rename it.")
    if any(map(torch.nn.parameter.is_lazy, tensors_of(model.module).values())):
        probe(model, training=False)
    types = {str(tensor.dtype) for tensor in tensors_of(model.module).values() if tensor.is_floating_point()}
    if others := sorted(types - {"torch.float32"}):
        note(f"precision: converted from {some(others)} to fp32")
    with refusing("the model cannot be moved to the CPU", "It must hold real, dense weights."):
        model.module.cpu().float()
        for tensor in tensors_of(model.module).values():
            if not tensor.is_contiguous() or tensor.untyped_storage().nbytes() != tensor.nbytes:
                tensor.data = tensor.data.clone(memory_format=torch.contiguous_format)


def adopt_trained_activation(notes: Mapping[str, str], options: argparse.Namespace) -> None:
    """open_clip's two activations have the same weights, so loading them would not show a mix-up."""
    trained_as = notes.get("loads_into", "")
    was_quick = "force_quick_gelu=True" in trained_as or "-quickgelu" in trained_as
    if was_quick and options.source.startswith("open_clip:") and "force_quick_gelu" not in options.arg:
        note(f"activation: QuickGELU, as {options.weights} was trained (--arg force_quick_gelu=False)")
        options.arg["force_quick_gelu"] = True


def make_embedder(options: argparse.Namespace) -> tuple[Model, Embedder]:
    weights, notes = read_weights(options.weights, options.weights_prefix) if options.weights else (None, {})
    adopt_trained_preprocessing(notes, options)
    adopt_trained_activation(notes, options)
    seed_everything(options.seed)
    model = sources.build(options, weights)
    model.preprocessing = model.preprocessing.overridden_by(options)
    if {len(model.preprocessing.mean), len(model.preprocessing.std)} != {3}:
        raise InputError(f"{model.name} does not take three channels, and Throng gives it RGB or BGR.")
    model.preprocessing.check(options)
    make_plain(model)
    if weights:
        load_weights(model, weights, options.weights)
    origin = options.weights or (f"random, with seed {options.seed}" if options.random_weights else "the source's own")
    if options.random_weights and options.arg.get("pretrained_image"):
        origin += ", but for a timm image tower's pretrained ones"
    note(f"model: {model.name}, a {type(model.module).__name__}; weights: {origin} (--weights)")
    model.preprocessing.print()
    with refusing_writes_to_weights(model.module):
        readouts, width = choose_readouts(model, options)
    return model, ImageEmbedder(model, readouts, make_projection(width, options, weights))


def describe(model: Model, options: argparse.Namespace) -> dict[str, Any]:
    """The content of extra/throng.json."""
    preprocessing = dict(vars(model.preprocessing))
    origin = {"name": model.name, "source": repeating_line(options), "loads_into": model.loads_into}
    description = {"version": 1, **origin, "input_size": preprocessing.pop("size"), **preprocessing}
    if text := model.text:
        description |= {"text": {"log_scale": text.log_scale, "bias": text.bias}, "no_decay": text.no_decay}
    return description


def embed(embedder: Embedder, inputs: torch.Tensor) -> torch.Tensor:
    embedder.eval()
    with buffers_restored(embedder), torch.no_grad():
        torch.manual_seed(0)
        embeddings = embedder(inputs.clone())
    if not embeddings.isfinite().all():
        broken = [name for name, tensor in tensors_of(embedder.model).items() if not tensor.isfinite().all()]
        raise InputError(f"the model's embeddings are not finite. Check {some(broken) or 'its forward pass'}.")
    return embeddings


def check_archive(content: io.BytesIO, images: torch.Tensor, expected: torch.Tensor) -> None:
    """Runs the finished archive, with the weights that it holds, as a user of PyTorch would."""
    with refusing("PyTorch cannot run the file that it exported", "Try a later PyTorch."), quietly(), torch.no_grad():
        module = torch.export.load(content).module()
        torch.manual_seed(0)
        apart = difference(expected, module(images.clone()))
    if apart > TOLERANCE:
        raise InputError(
            f"the saved model's embeddings differ from those of the model as it was built by {apart:.2g}. Look for a "
            "forward pass that changes weights, or other state outside buffers."
        )


def export_side(embedder: Embedder, allowed: list[str], verdict: Verdict) -> archive.Programs:
    """The graphs of both modes, each compared with eager PyTorch."""
    refuse_hazards(embedder, allowed)
    programs = {}
    for training in False, True:
        programs[training] = export(embedder, training)
        compare(programs[training], embedder, training, verdict)
    return programs


def export_text_side(model: Model, dimensions: int, allowed: list[str], verdict: Verdict) -> archive.Programs:
    embedder = make_text_embedder(model, dimensions)
    embed(embedder, embedder.example(3))
    refuse_hazards(embedder, allowed)
    programs = export_text(embedder)
    for training, program in programs.items():
        compare(program, embedder, training, verdict)
    return programs


def import_model(options: argparse.Namespace) -> tuple[io.BytesIO, dict[str, Any]]:
    """The archive, and what --json prints."""
    model, embedder = make_embedder(options)
    images = embedder.example(3)
    expected = embed(embedder, images)
    dimensions, verdict, text = expected.shape[1], Verdict(), model.text
    trainable = [own_name(name) for name, weight in embedder.named_parameters() if weight.requires_grad]
    text_programs = None
    if text:
        note_scale_and_bias(model.module, text)
        text_programs = export_text_side(model, dimensions, options.allow, verdict)
        trainable = [name for name in trainable if name not in (text.log_scale, text.bias)]  # the loss reaches those
    image_programs = export_side(embedder, options.allow, verdict)
    verdict.warn_of_gradients(trainable)
    description = describe(model, options)
    content = archive.join(image_programs, text_programs, description, text.tokenizer if text else None)
    check_archive(content, images, expected)
    note(f"checked: outputs in both modes, gradients and buffers are within {verdict.worst:.1g} of eager PyTorch's")
    note(f"trained weights load into: {model.loads_into}")
    parameters = sum(weight.numel() for weight in embedder.parameters())
    return content, description | {"dimensions": dimensions, "parameters": parameters, "difference": verdict.worst}
