"""Compares an exported program with eager PyTorch: outputs, gradients, and buffers after the pass."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch

from .embedder import Embedder, mode_called, own_name
from .exporting import batches_not_traced, modules_of
from .messages import InputError, module_called, refusing, some, warn
from .model import Forward, buffers_restored, tensors_of

TOLERANCE = 1e-4  # of a tensor's largest value
TRIAL_BATCH = 3  # not the one that export saw
FAINT = 1e-3  # a weight that stays below this hides its branch, as a zero gamma or a layer scale does
CURE = "Look there for Python state, random numbers from outside PyTorch, hooks, or code that asks if it is traced."
LEAN_CURE = "Pass --as-written, which exports the model's own code in place of a leaner form of it."

Results = dict[tuple[str, str], torch.Tensor | None]  # by kind ("output", "gradient" or "buffer") and name


@contextmanager
def faint_weights_raised(embedder: Embedder) -> Iterator[None]:
    generator = torch.Generator().manual_seed(0)
    weights = [each for each in embedder.parameters() if each.is_floating_point() and each.numel()]
    faint = [(weight, weight.data) for weight in weights if weight.detach().abs().max() < FAINT]
    for weight, _ in faint:
        fan_in = weight[0].numel() if weight.dim() > 1 else 1
        weight.data = 0.25 * torch.randn(weight.shape, generator=generator) / fan_in**0.5
    try:
        yield
    finally:
        for weight, values in faint:
            weight.data = values


def graph_inputs(program: torch.export.ExportedProgram, embedder: Embedder, inputs: torch.Tensor) -> list[Any]:
    """Binds the graph to the embedder's own tensors by name, as Throng binds it to those that it trains."""
    tensors = {name: constant.detach().clone() for name, constant in program.constants.items()} | tensors_of(embedder)
    return [inputs if spec.target is None else tensors[spec.target] for spec in program.graph_signature.input_specs]


def run(forward: Forward, embedder: Embedder, inputs: torch.Tensor) -> Results:
    weights = {name: weight for name, weight in embedder.named_parameters() if weight.requires_grad}
    with buffers_restored(embedder), torch.set_grad_enabled(embedder.training):
        torch.manual_seed(0)
        output = forward(inputs.clone())
        results: Results = {("output", ""): output.detach().clone()}
        if embedder.training:
            gradients = [None] * len(weights)
            if output.requires_grad and weights:
                direction = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
                gradients = torch.autograd.grad(output, list(weights.values()), direction, allow_unused=True)
            # From the output backwards, so that the first to differ is the nearest to the cause.
            results |= reversed([(("gradient", name), each) for name, each in zip(weights, gradients, strict=True)])
        return results | {("buffer", name): buffer.detach().clone() for name, buffer in embedder.named_buffers()}


def difference(expected: torch.Tensor | None, found: torch.Tensor | None) -> float:
    """The largest difference, as a share of the largest expected value. No gradient is a gradient of zeros."""
    if expected is None or found is None:
        other = found if expected is None else expected
        return float(other is not None and bool(other.any()))
    if expected.shape != found.shape:
        return float("inf")
    if torch.equal(expected, found):
        return 0.0
    if expected.is_floating_point() and (apart := (expected - found).abs_().max()).isfinite():
        return float(apart) / max(float(expected.abs().max()), 1e-30)
    expected, found = expected.double(), found.double()
    agree = (expected == found) | (expected.isnan() & found.isnan())
    apart = (expected - found).abs().masked_fill(agree, 0).nan_to_num(nan=float("inf")).max()
    return float(apart / expected.nan_to_num(0, 0, 0).abs().max().clamp(min=1e-30))


class Recorder(torch.fx.Interpreter):  # type: ignore[misc]
    """Runs a graph, and keeps the values that leave each module."""

    def __init__(self, graph: torch.fx.GraphModule) -> None:
        super().__init__(graph)
        self.leaving: dict[str, list[torch.Tensor]] = {}

    def run_node(self, node: torch.fx.Node) -> Any:
        value = super().run_node(node)
        if node.op == "call_function" and isinstance(value, torch.Tensor):
            for path in {path for user in node.users for path in modules_of(node) if path not in modules_of(user)}:
                self.leaving.setdefault(path, []).append(value.clone())
        return value


@dataclass
class Trial:
    program: torch.export.ExportedProgram
    embedder: Embedder
    inputs: torch.Tensor
    tokens: int | None = None  # the graph gets rows that are cut to this many, and eager PyTorch the whole rows

    def graph_inputs(self, inputs: torch.Tensor) -> list[Any]:
        return graph_inputs(self.program, self.embedder, inputs[:, : self.tokens].contiguous())

    def exported(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.program.graph_module(*self.graph_inputs(inputs))[0]

    def when(self) -> str:
        cut = f" cut to {self.tokens} tokens" if self.tokens else ""
        return f"in {mode_called(self.embedder.training)}, at a batch of {len(self.inputs)}{cut}"

    def first_module_to_differ(self) -> str:
        """The first module to finish whose eager output is none of the values that leave its part of the graph."""
        outputs: list[tuple[str, torch.Tensor]] = []

        def keep(path: str, output: object) -> None:
            if isinstance(output, torch.Tensor):
                outputs.append((path, output.clone()))

        recorder = Recorder(self.program.graph_module)
        with torch.no_grad(), ExitStack() as hooks:
            for path, module in self.embedder.model.named_modules():
                hooks.enter_context(module.register_forward_hook(lambda _, __, output, path=path: keep(path, output)))
            for forward in self.embedder, lambda x: recorder.run(*self.graph_inputs(x)):
                with buffers_restored(self.embedder):
                    torch.manual_seed(0)
                    forward(self.inputs.clone())
        for path, output in outputs:
            if path in recorder.leaving and all(
                difference(output, each) > TOLERANCE for each in recorder.leaving[path]
            ):
                return path
        return ""

    def complaint(self, kind: str, name: str, apart: float) -> str:
        when = self.when()
        if self.embedder.lean_forward:
            what = f"the {kind} of {own_name(name)}" if name else "the embeddings"
            return f"export changes {what} by {apart:.2g} {when}. {LEAN_CURE}"
        if kind == "output":
            module = module_called(self.first_module_to_differ())
            return f"export changes what {module} computes {when}: the embeddings differ by {apart:.2g}. {CURE}"
        module = module_called(own_name(name).rpartition(".")[0])
        what = "the buffer" if kind == "buffer" else "the gradient of"
        change = f"export changes {what} {own_name(name)} by {apart:.2g} {when}."
        if kind == "buffer":
            return f"{change} In {module}, keep its shape and type, and update it in place, as with copy_()."
        return f"{change} The cause is in {module} or after it. {CURE}"

    def compare(self) -> tuple[Results, float]:
        """Eager PyTorch's results, and the worst difference from them."""
        when = self.when()
        with refusing(f"the model fails {when}", "It must take any batch, forward and backward.", with_place=True):
            expected = run(self.embedder, self.embedder, self.inputs)
        cure = "Look for code that depends on the batch's size, or that passes out=, as spectral_norm does."
        with refusing(f"the exported model fails {when}", cure):
            found = run(self.exported, self.embedder, self.inputs)
        apart = {key: difference(expected[key], found.get(key)) for key in expected}
        if suspects := [key for key in apart if apart[key] > TOLERANCE]:
            # A gradient that is zero in theory, as of a bias before a BatchNorm, is all rounding error. Such a one
            # changes as much when the input's last bits do.
            nudged = run(self.embedder.nudged, self.embedder, self.inputs)
            again = run(self.embedder, self.embedder, self.inputs)
            for key in suspects:
                repeats = difference(expected[key], again[key]) <= TOLERANCE
                if not repeats or apart[key] > 4 * difference(expected[key], nudged[key]):
                    raise InputError(self.complaint(*key, apart[key]))
                del apart[key]
        output = expected["output", ""]
        assert output is not None
        if output.dim() != 2 or len(output) != len(self.inputs):
            raise InputError(
                f"for a batch of {len(self.inputs)} the model returns {list(output.shape)}. It must return one row for "
                "each image: use flatten(1) in place of squeeze()."
            )
        return expected, max(apart.values(), default=0.0)


@dataclass
class Verdict:
    """What the comparisons of a model's graphs have found so far."""

    worst: float = 0.0
    gradient_is_finite: dict[str, bool] = field(default_factory=dict)  # for each weight that a gradient reaches

    def add(self, results: Results, apart: float) -> None:
        self.worst = max(self.worst, apart)
        for (kind, name), gradient in results.items():
            if kind == "gradient" and gradient is not None:
                self.gradient_is_finite[own_name(name)] = bool(gradient.isfinite().all())

    def warn_of_gradients(self, trainable: list[str]) -> None:
        if not self.gradient_is_finite:
            warn("no weight gets a gradient, so the model can embed and teach, but not be trained.")
        elif idle := [name for name in trainable if name not in self.gradient_is_finite]:
            warn(f"trainable weights that get no gradient: {some(idle, 8)}.")
        if broken := [name for name, is_finite in self.gradient_is_finite.items() if not is_finite]:
            warn(f"in PyTorch itself the gradients of {some(broken)} are not finite, so they could not be compared.")


def trials_of(program: torch.export.ExportedProgram, embedder: Embedder) -> Iterator[Trial]:
    # BatchNorm cannot always train on one image, but the last batch of an evaluation may hold just one.
    batches = {TRIAL_BATCH, *batches_not_traced(program)[:2], *([] if embedder.training else [1])}
    for batch in sorted(batches, reverse=True):
        yield Trial(program, embedder, embedder.example(batch))
    if counts := embedder.token_counts:
        for tokens in [counts[len(counts) // 3], *([] if embedder.training else [counts[0]])]:
            yield Trial(program, embedder, embedder.example(TRIAL_BATCH, tokens), tokens)


def compare(program: torch.export.ExportedProgram, embedder: Embedder, training: bool, verdict: Verdict) -> None:
    """Adds to the verdict, or refuses the model. The weights and buffers end as they began."""
    embedder.train(training)
    with faint_weights_raised(embedder):
        for trial in trials_of(program, embedder):
            verdict.add(*trial.compare())
