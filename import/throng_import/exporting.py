"""Calls torch.export, explains its failures, and refuses graphs that Throng cannot run."""

import contextlib
import io
import logging
import traceback
import warnings
from collections.abc import Iterable, Iterator

import torch

from .embedder import INNER, Embedder, mode_called, own_name, where_raised
from .messages import InputError, module_called, some, summary_of
from .model import buffers_restored

EXAMPLE_BATCH = 2  # export would take a batch of 1 for a constant
LARGE_BATCH = 4096
HIGHER_ORDER_OPERATORS = ("wrap_with_set_grad_enabled", "wrap_with_autocast", "cond")
BATCH_CURE = "Compute with x.shape[0] as it is: no len(x), int(), loop over images or `if` on the batch's size."


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """A failing export prints its whole graph, and logs advice for PyTorch's developers."""
    logging.disable(logging.CRITICAL)
    try:
        with contextlib.redirect_stderr(io.StringIO()), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(logging.NOTSET)


def explain(error: Exception, embedder: Embedder, training: bool) -> str:
    place, mode = where_raised(error, embedder.model), mode_called(training)
    if any(frame.f_code.co_name == "_detect_is_causal_mask" for frame, _ in traceback.walk_tb(error.__traceback__)):
        return (
            f"{place} leaves PyTorch to tell from a mask's values whether it is causal, which export cannot follow. "
            "Pass is_causal=False with the mask, or True if it is the causal one; a decoder calls it tgt_is_causal."
        )
    if "DataDependent" in type(error).__name__ or "data-dependent" in str(error):
        return (
            f"{place} lets a tensor's values steer Python in {mode}, which export cannot follow. Use torch.where or "
            "torch.cond in place of the `if` or .item(), or turn the feature off (LayerDrop, for one) with --arg."
        )
    if "specialized" in str(error) or "Constraints violated" in str(error):
        return f"in {mode} the model works for one size of batch only, once exported. {BATCH_CURE}"
    return (
        f"export fails in {mode}, in {place} ({summary_of(error)}). Throng takes models that torch.export captures: "
        "write that part in PyTorch's own operators."
    )


def modules_of(node: torch.fx.Node) -> list[str]:
    """The paths of the modules that were running when the node was made, the innermost last."""
    stack = node.meta.get("nn_module_stack", {}) if node.op != "output" else {}
    return ["", *(own_name(path) for path, _ in stack.values())]


def refuse_foreign_operators(program: torch.export.ExportedProgram) -> None:
    graphs = [each.graph for each in program.graph_module.modules() if isinstance(each, torch.fx.GraphModule)]
    for node in (node for graph in graphs for node in graph.nodes if node.op == "call_function"):
        if isinstance(node.target, torch._ops.HigherOrderOperator):
            is_known = node.target.name() in HIGHER_ORDER_OPERATORS
        else:  # what is no operator is arithmetic on sizes
            is_known = not isinstance(node.target, torch._ops.OpOverload) or node.target.namespace == "aten"
        if not is_known:
            raise InputError(
                f"{module_called(modules_of(node)[-1])} calls the operator {node.target.name()}, which Throng does not "
                "have. Write that part in PyTorch's own (aten) operators."
            )


def refuse_other_state(program: torch.export.ExportedProgram, embedder: Embedder) -> None:
    """`throng export` writes the program's entries back, and the model's class must load them strictly."""
    exported = {own_name(name) for name in program.state_dict if name.startswith(f"{INNER}.")}
    if differing := sorted(exported ^ embedder.model.state_dict().keys()):
        raise InputError(
            f"the model's state dict is not just its parameters and buffers: they differ in {some(differing)}. "
            "Remove its state-dict hooks and get_extra_state, so that trained weights can be loaded back."
        )


def sizes_not_traced(program: torch.export.ExportedProgram, axis: int, sizes: Iterable[int]) -> list[int]:
    """Those sizes of a free axis of the input that break an assumption which export made while tracing."""
    name = program.graph_signature.user_inputs[0]
    free = next(node for node in program.graph.nodes if node.name == name).meta["val"].shape[axis].node
    guards = {guard.expr for guard in free.shape_env.guards if guard.expr.free_symbols == {free.expr}}
    return [size for size in sizes if not all(guard.subs(free.expr, size) for guard in guards)]


def batches_not_traced(program: torch.export.ExportedProgram) -> list[int]:
    return sizes_not_traced(program, 0, [*range(EXAMPLE_BATCH, 65), LARGE_BATCH - 1, LARGE_BATCH])


def export(embedder: Embedder, training: bool) -> torch.export.ExportedProgram:
    embedder.train(training)
    inputs, free_axes = embedder.example(EXAMPLE_BATCH), {0: torch.export.Dim.DYNAMIC}
    if counts := embedder.token_counts:
        # At the whole context, export would take a slice of the positions for all of them.
        inputs = embedder.example(EXAMPLE_BATCH, counts[-2])[:, : counts[-2]].contiguous()
        free_axes[1] = torch.export.Dim.DYNAMIC(min=counts[0], max=counts[-1])
    try:
        with quietly(), buffers_restored(embedder), embedder.as_exported():
            program = torch.export.export(embedder, (inputs,), dynamic_shapes=(free_axes,), strict=False)
    except Exception as error:
        raise InputError(explain(error, embedder, training)) from error
    refuse_foreign_operators(program)
    refuse_other_state(program, embedder)
    if max(batches_not_traced(program), default=0) >= LARGE_BATCH - 1:
        raise InputError(
            f"in {mode_called(training)} the model takes another path for some sizes of batch, and export keeps only "
            f"one. {BATCH_CURE}"
        )
    return program
