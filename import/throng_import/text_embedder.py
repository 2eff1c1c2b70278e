"""The text side of a model of two towers, and whether the padding may be cut from its rows of tokens."""

from contextlib import ExitStack, suppress

import torch

from .archive import Programs
from .comparison import TOLERANCE, TRIAL_BATCH, difference, faint_weights_raised
from .embedder import NUDGE, Embedder
from .exporting import export, sizes_not_traced
from .hazards import refusing_writes_to_weights
from .messages import IMAGE_SIDE_CURE, InputError, note, refusing
from .model import Model, TextSide, buffers_restored

FEWEST_TOKENS = 2  # an empty caption's: the start and the end
PADDING = 0


class TextEmbedder(Embedder):
    def __init__(self, model: Model, side: TextSide) -> None:
        super().__init__(model, side.lean_forward)
        self.side = side

    def as_written(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.side.forward(inputs)

    def example(self, batch: int, tokens: int | None = None) -> torch.Tensor:
        """The first caption has all of the tokens, and each further one half as many as the one before."""
        side, generator = self.side, torch.Generator().manual_seed(batch)
        rows = torch.randint(side.start_token, (batch, side.context), generator=generator)
        rows[:, 0] = side.start_token
        rows[0, 2:3] = PADDING  # which is also a real token
        for number, row in enumerate(rows):
            count = max((tokens or side.context) >> number, FEWEST_TOKENS)
            row[count - 1] = side.end_token
            row[count:] = PADDING
        return rows

    def nudged(self, inputs: torch.Tensor) -> torch.Tensor:
        """Ids have no last bits, so those of the vectors that they select are changed."""
        with ExitStack() as hooks:
            for table in (each for each in self.modules() if isinstance(each, torch.nn.Embedding)):
                hooks.enter_context(table.register_forward_hook(lambda _, __, vectors: vectors * NUDGE))
            return self(inputs)


def note_scale_and_bias(module: torch.nn.Module, side: TextSide) -> None:
    values = {name: module.get_parameter(name).detach() for name in (side.log_scale, side.bias) if name}
    if broken := [name for name, value in values.items() if value.numel() != 1 or not value.isfinite().all()]:
        raise InputError(f"the model's {broken[0]} is not one finite number. {IMAGE_SIDE_CURE}")
    bias = f"{values[side.bias].item():.4g}" if side.bias else "none"
    note(f"scale: {values[side.log_scale].exp().item():.4g}, bias: {bias} (--siglip)")


def make_text_embedder(model: Model, dimensions: int) -> TextEmbedder:
    """`dimensions` are those of the image side."""
    assert model.text
    embedder = TextEmbedder(model, model.text)
    with refusing("the text tower fails", IMAGE_SIDE_CURE, with_place=True), refusing_writes_to_weights(model.module):
        for training in False, True:
            with buffers_restored(embedder), torch.no_grad():
                shape = embedder.train(training)(embedder.example(2)).shape
            if shape != (2, dimensions):
                raise InputError(
                    f"for 2 captions the text tower returns {list(shape)}, but for 2 images the image tower returns "
                    f"[2, {dimensions}]. Give both a pooling, and a projection to embed_dim. {IMAGE_SIDE_CURE}"
                )
    return embedder


def why_rows_stay_whole(embedder: TextEmbedder) -> str | None:
    """Nothing if, in both modes, cut rows give what the model's own code gives for whole ones."""
    if embedder.side.context == FEWEST_TOKENS:
        return "no caption has fewer"
    tokens = FEWEST_TOKENS + embedder.side.context // 8
    rows = embedder.example(TRIAL_BATCH, tokens)

    def embeddings_of(inputs: torch.Tensor) -> torch.Tensor:
        with buffers_restored(embedder), torch.no_grad():
            torch.manual_seed(0)
            return embedder(inputs)

    with faint_weights_raised(embedder):
        for training in False, True:
            embedder.train(training)
            whole = embeddings_of(rows)
            try:
                with embedder.as_exported():
                    cut = embeddings_of(rows[:, :tokens].contiguous())
            except (RuntimeError, IndexError):
                return "the tower's code takes no fewer"
            if difference(whole, cut) > TOLERANCE:
                return "the tower's result depends on the padding"
    return None


def export_text(embedder: TextEmbedder) -> Programs:
    """With a free count of tokens if that is exact, which it leaves in `embedder.token_counts`."""
    context, reason = embedder.side.context, why_rows_stay_whole(embedder)
    if reason is None:
        embedder.token_counts = counts = range(FEWEST_TOKENS, context + 1)
        with suppress(InputError):
            programs = {training: export(embedder, training) for training in (False, True)}
            if not any(sizes_not_traced(program, 1, counts) for program in programs.values()):
                note(f"text: up to {context} tokens; cutting the padding changes nothing")
                return programs
        embedder.token_counts, reason = None, "export cannot free their number"
    note(f"text: always {context} tokens, since {reason}")
    return {training: export(embedder, training) for training in (False, True)}
