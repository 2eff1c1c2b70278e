"""FILE.py:FUNCTION."""

import argparse
import importlib
import importlib.util
import sys
from pathlib import Path
from types import ModuleType

import torch

from ..messages import InputError, note, refusing, some, warn
from ..model import Model, call_text
from ..preprocessing import Preprocessing

# A last layer is taken for a classifier only if its name and its width both say so, since
# resnet18(num_classes=512) is the usual way to make an embedding.
HEAD_NAMES = {"fc", "classifier", "head", "heads", "last_linear", "logits"}
IMAGENET_CLASS_COUNTS = {1000, 1001, 10450, 11221, 11821, 21841, 21843}


def import_file(path: Path) -> tuple[ModuleType, str]:
    """Imports the file as `python FILE` would find its neighbours. Also returns Python that yields its globals."""
    root = path.resolve().parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    sys.path[:0] = dict.fromkeys([str(root), str(Path.cwd())])
    if root != path.resolve().parent:  # part of a package, whose relative imports must work
        sys.path.append(str(path.resolve().parent))
        dotted = ".".join(path.resolve().relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        return importlib.import_module(dotted), f"vars({call_text('importlib.import_module', dotted)})"
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    file = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(path.stem, file)
    spec.loader.exec_module(file)
    return file, call_text("runpy.run_path", str(path))


def choose_dropped(module: torch.nn.Module, options: argparse.Namespace) -> tuple[str, ...]:
    modules = dict(module.named_modules(remove_duplicate=False))
    if options.drop:
        if unknown := [name for name in options.drop if not name or name not in modules]:
            children = [name for name, _ in module.named_children()]
            raise InputError(f"--drop {unknown[0]!r} names no module. The model has {some(children, 30)}.")
        return tuple(name for name in options.drop if not any(name.startswith(f"{other}.") for other in options.drop))
    weighted = [name for name, each in modules.items() if name and list(each.parameters(recurse=False))]
    if options.keep_classifier or not weighted or not isinstance(modules[weighted[-1]], torch.nn.Linear):
        return ()
    last, width = weighted[-1], modules[weighted[-1]].out_features
    if HEAD_NAMES.intersection(last.split(".")) and width in IMAGENET_CLASS_COUNTS:
        note(f"classifier: {last} is dropped, since it has ImageNet's {width} outputs (--keep-classifier)")
        return (last,)
    say = warn if "classifier" in last or "logits" in last else note
    say(f"last layer: {last}, with {width} outputs, is kept. If it is a classifier, pass --drop {last}")
    return ()


def build(source: str, options: argparse.Namespace) -> Model:
    file_name, _, function_name = source.rpartition(":")
    if not Path(file_name).is_file():
        raise InputError(f"{file_name} does not exist. Check the path.")
    with refusing(f"{file_name} cannot be imported", "It must import under this Python.", with_place=True):
        file, globals_text = import_file(Path(file_name))
    function = getattr(file, function_name, None)
    if not callable(function) or isinstance(function, torch.nn.Module):
        own = [name for name, each in vars(file).items() if getattr(each, "__module__", None) == file.__name__]
        raise InputError(f"{file_name} has no function {function_name!r}. It defines: {some(own, 12) or 'nothing'}.")
    with refusing(f"{function_name}() failed", "Arguments go in as --arg KEY=VALUE.", with_place=True):
        module = function(**options.arg)
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"{function_name}() returned a {type(module).__name__}. It must return an nn.Module.")
    if isinstance(module, torch.jit.ScriptModule | torch.nn.DataParallel) or hasattr(module, "_orig_mod"):
        raise InputError(
            f"{function_name}() returned a {type(module).__name__}. Return the plain module, without TorchScript, "
            "torch.compile or DataParallel."
        )
    if module.training and (resting := [name for name, each in module.named_modules() if not each.training]):
        warn(
            f"{some(resting)} came in eval mode, which model.train() undoes. To keep that mode, override train(), or "
            "set backbone.freeze_norm_stats in the deck."
        )

    loads_into = call_text(f"{globals_text}[{function_name!r}]", **options.arg)
    if dropped := choose_dropped(module, options):
        for name in dropped:
            module.set_submodule(name, torch.nn.Identity())
        steps = "".join(f"model.set_submodule({name!r}, torch.nn.Identity()) or " for name in dropped)
        loads_into = f"(lambda model: {steps}model)({loads_into})"
    return Model(module, f"{Path(file_name).stem}.{function_name}", loads_into, Preprocessing(), dropped=dropped)
