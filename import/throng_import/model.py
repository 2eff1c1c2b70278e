"""What a source hands over."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from .preprocessing import Preprocessing

StateDict = dict[str, torch.Tensor]
Forward = Callable[[torch.Tensor], torch.Tensor]


@dataclass(frozen=True)
class TextSide:
    """What a model of two towers has beyond the image tower."""

    forward: Forward  # the library's own, from [batch, context] token ids to [batch, dimensions]
    lean_forward: Forward | None  # as Model.lean_forward
    tokenizer: bytes  # its definition, as the file holds it
    context: int
    start_token: int
    end_token: int
    log_scale: str  # an entry of the state dict, as the next two are
    bias: str | None
    no_decay: list[str]  # of two dimensions or more


@dataclass
class Model:
    module: torch.nn.Module
    name: str
    loads_into: str  # a Python expression that builds a module with the same state dict
    preprocessing: Preprocessing
    forward_arguments: dict[str, Any] = field(default_factory=dict)
    # What the library takes as the embedding, unless options say otherwise.
    outputs_by_preference: tuple[str, ...] = ()
    pool: str | None = None
    # Modules that were left out. A weights file may hold their entries.
    dropped: tuple[str, ...] = ()
    # The library's own conversion of a state dict that does not fit as it is.
    convert: Callable[[StateDict], StateDict] | None = None
    # Gives the embeddings with less work. It is what is exported, and is compared with the library's own code.
    lean_forward: Forward | None = None
    image_tower: str = ""  # the path of the module that takes the images
    text: TextSide | None = None

    def outputs_for(self, images: torch.Tensor) -> object:
        return self.module.get_submodule(self.image_tower)(images, **self.forward_arguments)


def call_text(function: str, *arguments: object, **keywords: object) -> str:
    """The Python source of a call."""
    words = [*map(repr, arguments), *(f"{key}={value!r}" for key, value in keywords.items())]
    return f"{function}({', '.join(words)})"


def tensors_of(module: torch.nn.Module) -> StateDict:
    """Every parameter and buffer under each of its names, non-persistent buffers included."""
    return dict(module.named_parameters(remove_duplicate=False)) | dict(module.named_buffers(remove_duplicate=False))


def set_buffer(module: torch.nn.Module, name: str, buffer: torch.Tensor) -> None:
    owner, _, attribute = name.rpartition(".")
    setattr(module.get_submodule(owner), attribute, buffer)


@contextmanager
def buffers_restored(module: torch.nn.Module) -> Iterator[None]:
    """Undoes what forward passes do to buffers, whether they write into them or replace them."""
    buffers = [each for each in module.named_buffers(remove_duplicate=False) if not torch.nn.parameter.is_lazy(each[1])]
    values = [buffer.detach().clone() for _, buffer in buffers]
    try:
        yield
    finally:
        for (name, buffer), value in zip(buffers, values, strict=True):
            buffer.data = value
            set_buffer(module, name, buffer)


def example_images(batch: int, size: tuple[int, ...]) -> torch.Tensor:
    return torch.randn(batch, 3, *size, generator=torch.Generator().manual_seed(batch))
