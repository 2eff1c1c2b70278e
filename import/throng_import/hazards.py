"""Finds what torch.export would drop without a word, by watching the model run in eager PyTorch.

A comparison of numbers cannot replace this: a hook that clips only large gradients, or a counter that ends a warm-up
after a thousand calls, changes nothing in a trial.
"""

import random
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from .embedder import Embedder, mode_called, outputs_in, own_name
from .messages import InputError, module_called, warn
from .model import buffers_restored


@dataclass(frozen=True)
class Hazard:
    path: str  # of the module, in the Embedder
    what: str
    cure: str
    allowed_by: str | None = None  # a value of --allow


def lost_backward(path: str, what: str) -> Hazard:
    cure = "Write it in ordinary operators: a straight-through step is x + (f(x) - x).detach()."
    return Hazard(path, f"has {what}, which export drops", cure, "custom-backward")


def python_random_state() -> object:
    numpy = sys.modules.get("numpy")
    if numpy is None:
        return random.getstate()
    _, key, *position = numpy.random.get_state()
    return random.getstate(), key.tobytes(), position


# The backward passes that PyTorch makes itself: for torch.cond, and for a custom operator, which is refused as such.
PYTORCHS_OWN = ("CondAutogradOp", "GeneratedBackwardFor")


class Watcher(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Follows a forward pass, and lays each hazard at the innermost module that was running."""

    def __init__(self) -> None:
        super().__init__()
        self.hazards: list[Hazard] = []
        self.running = [""]
        self.seen_nodes: set[Any] = set()
        self.random_state = python_random_state()

    def __torch_function__(self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is torch.Tensor.register_hook:
            self.hazards.append(lost_backward(self.running[-1], "a hook on a tensor's gradient"))
        return function(*args, **(kwargs or {}))

    def enter(self, path: str, inputs: object) -> None:
        if not torch.compiler.is_compiling():  # as the branches of torch.cond are, even in eager mode
            self.inspect(inputs)
            self.running.append(path)

    def leave(self, outputs: object) -> None:
        if not torch.compiler.is_compiling():
            self.inspect(outputs)
            self.running.pop()

    def inspect(self, tensors: object) -> None:
        """Looks at what has happened since a module was last entered or left."""
        path = self.running[-1]
        if (state := python_random_state()) != self.random_state:
            self.random_state = state
            what = "draws from Python's or NumPy's random, and export would freeze one draw"
            self.hazards.append(Hazard(path, what, "Draw with torch.rand, and mask instead of `if`.", "python-random"))
        nodes = [tensor.grad_fn for _, tensor in outputs_in(tensors)]
        while nodes:
            node = nodes.pop()
            if node is None or node in self.seen_nodes:
                continue
            self.seen_nodes.add(node)
            nodes += [earlier for earlier, _ in node.next_functions]
            if isinstance(node, torch.autograd.function.BackwardCFunction):
                function = type(node).__name__.removesuffix("Backward")
                if function == "CheckpointFunction":
                    cure = "Pass use_reentrant=False or turn it off: Throng recomputes blocks by itself."
                    self.hazards.append(Hazard(path, "uses reentrant checkpointing, whose gradient export cuts", cure))
                elif not function.startswith(PYTORCHS_OWN):
                    self.hazards.append(lost_backward(path, f"the autograd.Function {function} with its own backward"))


def watch_pass(embedder: Embedder) -> list[Hazard]:
    watcher = Watcher()
    with ExitStack() as stack:
        for path, module in embedder.named_modules():
            if not isinstance(module, torch.jit.ScriptModule):  # which takes no hooks
                enter = module.register_forward_pre_hook(lambda _, inputs, path=path: watcher.enter(path, inputs))
                stack.enter_context(enter)
                stack.enter_context(module.register_forward_hook(lambda _, __, outputs: watcher.leave(outputs)))
        with buffers_restored(embedder), watcher:
            embedder(embedder.example(2))
    return watcher.hazards


def plain_state(value: object) -> object:
    """What can be compared of an attribute that is no tensor and no module."""
    if isinstance(value, int | float | str):
        return repr(value)  # so that NaN equals itself
    if isinstance(value, list | tuple):
        return [plain_state(each) for each in value]
    if isinstance(value, dict):
        return [plain_state(each) for each in value.values()]
    if isinstance(value, random.Random):
        return value.getstate()
    if isinstance(value, torch.Generator):
        return value.get_state().tolist()
    if type(value).__module__.startswith("numpy"):
        generator = getattr(value, "bit_generator", None) or getattr(value, "_bit_generator", None)
        return repr(generator.state if generator else value)
    return None


def python_state(embedder: Embedder) -> dict[tuple[str, str], object]:
    own_to_pytorch = vars(torch.nn.Module()).keys()
    return {
        (path, name): plain_state(value)
        for path, module in embedder.named_modules()
        for name, value in vars(module).items()
        if name not in own_to_pytorch
    }


def hazards_at_rest(embedder: Embedder) -> Iterator[Hazard]:
    for path, module in embedder.named_modules():
        if module._backward_hooks or module._backward_pre_hooks:
            yield lost_backward(path, "a backward hook")
        for name, parameter in module.named_parameters(recurse=False):
            if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
                yield lost_backward(path, f"a hook on the gradient of {name}")
        is_batch_norm = isinstance(module, torch.nn.modules.batchnorm._BatchNorm)
        if is_batch_norm and module.track_running_stats and module.momentum is None:
            yield Hazard(path, "is a BatchNorm with momentum=None, which export cannot follow", "Give it one, as 0.1.")


def hazards_in_motion(embedder: Embedder, training: bool) -> Iterator[Hazard]:
    embedder.train(training)
    generator_state = torch.get_rng_state()
    with torch.set_grad_enabled(training):
        yield from watch_pass(embedder)  # which also fills whatever the model caches
    if not training and not torch.equal(generator_state, torch.get_rng_state()):
        warn("the model draws random numbers in eval mode, so an embedding may vary. An --arg may stop that.")
    before = python_state(embedder)
    with buffers_restored(embedder), torch.no_grad():
        embedder(embedder.example(2))
    for (path, name), value in python_state(embedder).items():
        if value != before.get((path, name)):
            what = f"changes its attribute {name} at each call in {mode_called(training)}, and export would freeze it"
            yield Hazard(path, what, "Keep such state in a persistent float32 buffer.", "python-state")


@contextmanager
def refusing_writes_to_weights(module: torch.nn.Module) -> Iterator[None]:
    """The passes within must leave the weights alone, or the file would not hold those that the user gave."""

    def marks() -> dict[str, object]:
        # A write through .data leaves the version as it was.
        weights = module.named_parameters()
        return {
            name: (each._version, each.data_ptr(), repr(each.detach().abs().sum().item())) for name, each in weights
        }

    before = marks()
    yield
    for name, mark in marks().items():
        if mark != before.get(name):
            raise InputError(
                f"a forward pass writes into the weight {name}, which in Throng only the optimizer may do. In "
                f"{module_called(name.rpartition('.')[0])}, compute with a copy, as in self.weight.clamp(-1, 1)."
            )


def refuse_hazards(embedder: Embedder, allowed: list[str]) -> None:
    hazards = list(hazards_at_rest(embedder))
    hazards += [hazard for training in (True, False) for hazard in hazards_in_motion(embedder, training)]
    for hazard in hazards:
        if hazard.allowed_by not in allowed:
            escape = f" If losing it changes nothing, pass --allow {hazard.allowed_by}." if hazard.allowed_by else ""
            raise InputError(f"{module_called(own_name(hazard.path))} {hazard.what}. {hazard.cure}{escape}")
