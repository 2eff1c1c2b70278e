"""Joins the exports into one .pt2 archive, under the model's own names. docs/importing.md lists its members."""

import io
import json
from typing import Any

import torch
from torch.export.pt2_archive import PT2ArchiveReader, PT2ArchiveWriter

from .embedder import INNER, own_name
from .exporting import quietly
from .messages import InputError, refusing, some

GRAPH = "models/model.json"
WEIGHTS_INDEX = "data/weights/model_weights_config.json"
CONSTANTS = "data/constants/"
CONSTANTS_INDEX = CONSTANTS + "model_constants_config.json"
SAMPLE_INPUTS = "data/sample_inputs/model.pt"
NAME_FIELDS = ("parameter_name", "buffer_name", "tensor_constant_name", "fqn")

Programs = dict[bool, torch.export.ExportedProgram]  # of one side, by whether the model was training


def saved(program: torch.export.ExportedProgram) -> PT2ArchiveReader:
    content = io.BytesIO()
    with refusing("PyTorch cannot save the exported model", "Use plain tensors and PyTorch's operators."), quietly():
        torch.export.save(program, content)
    content.seek(0)
    return PT2ArchiveReader(content)


def own_module_stack(stack: str) -> str:
    """A node's "key,path,class;..." as an export of the model alone would have it."""
    entries = [entry.split(",", 2) for entry in stack.split(";")]
    if len(entries) > 1 and entries[1][1] == INNER:
        del entries[0]
    keys = [
        key.replace(f"L__self__{INNER}.", "L__self__").replace(f"L__self__{INNER}", "L__self__") for key, *_ in entries
    ]
    return ";".join(f"{key},{own_name(path)},{kind}" for key, (_, path, kind) in zip(keys, entries, strict=True))


def tidied(fields: dict[str, Any]) -> dict[str, Any]:
    """One object of a graph's JSON, without the wrapper's prefix and without traces of the machine that made it."""
    for name in NAME_FIELDS:
        if isinstance(fields.get(name), str):
            fields[name] = own_name(fields[name])
    if "target" in fields and "metadata" in fields:
        stack = fields["metadata"].get("nn_module_stack")
        fields["metadata"] = {"nn_module_stack": own_module_stack(stack)} if stack else {}
    if "module_call_graph" in fields:  # in which the model's entry now repeats the wrapper's
        calls = fields["module_call_graph"]
        fields["module_call_graph"] = calls[:1] + [call for call in calls[1:] if call["fqn"]]
    return fields


def graph_of(archive: PT2ArchiveReader) -> str:
    return json.dumps(json.loads(archive.read_string(GRAPH), object_hook=tidied), separators=(",", ":"))


def index_of(archive: PT2ArchiveReader, member: str) -> dict[str, Any]:
    index = {own_name(name): entry for name, entry in json.loads(archive.read_string(member))["config"].items()}
    if pickled := [name for name, entry in index.items() if entry["use_pickle"]]:
        raise InputError(f"{some(pickled)} can only be saved as a pickle, which Throng never reads. Use plain tensors.")
    return index


def members_of(program: torch.export.ExportedProgram, name: str) -> dict[str, bytes]:
    """A graph other than the archive's own, and its constants."""
    # The archive holds the weights once. Saving them with each graph would take most of an import's time.
    weights = dict(program.state_dict)
    for entry_name, weight in weights.items():
        is_parameter = isinstance(weight, torch.nn.Parameter)
        program.state_dict[entry_name] = torch.nn.Parameter(torch.zeros(1)) if is_parameter else torch.zeros(1)
    try:
        archive = saved(program)
    finally:
        program.state_dict.update(weights)
    members = {f"extra/throng_{name}.json": graph_of(archive).encode()}
    index = index_of(archive, CONSTANTS_INDEX)
    for entry in index.values():
        content = archive.read_bytes(CONSTANTS + entry["path_name"])
        entry["path_name"] = f"{name}_{entry['path_name']}"
        members[CONSTANTS + entry["path_name"]] = content
    return members | {f"{CONSTANTS}{name}_constants_config.json": json.dumps({"config": index}).encode()}


def join(image: Programs, text: Programs | None, description: dict[str, Any], tokenizer: bytes | None) -> io.BytesIO:
    members = members_of(image[True], "training")
    if text and tokenizer:
        members |= members_of(text[False], "text") | members_of(text[True], "text_training")
        members["extra/throng_tokenizer.json"] = tokenizer
    members["extra/throng.json"] = json.dumps(description, indent=1).encode()
    archive = saved(image[False])
    members[GRAPH] = graph_of(archive).encode()
    members[SAMPLE_INPUTS] = b""  # the only pickle
    for index in WEIGHTS_INDEX, CONSTANTS_INDEX:
        members[index] = json.dumps({"config": index_of(archive, index)}).encode()
    content = io.BytesIO()
    with PT2ArchiveWriter(content) as writer:  # which adds the members that say what the archive is
        for name in archive.get_file_names():
            if name.startswith("data/") and name not in members:
                writer.write_bytes(name, archive.read_bytes(name))
        for name, member in members.items():
            writer.write_bytes(name, member)
    content.seek(0)
    return content
