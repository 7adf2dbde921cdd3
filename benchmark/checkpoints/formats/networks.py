"""Finding the networks in a file's contents, and choosing one."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, takewhile

import torch
from torch import Tensor

from lcabench.benchmark.checkpoints.formats.containers import Contents
from lcabench.benchmark.checkpoints.formats.pickles import SAVE_WEIGHTS
from lcabench.benchmark.checkpoints.limits import MAX_ELEMENTS, MAX_KEY_LENGTH, MAX_NESTING, MAX_NETWORKS, MAX_TENSORS
from lcabench.benchmark.errors import InputError

Weights = dict[str, Tensor]

TOP_LEVEL = "top"
# A network so named is an average or an earlier state of the main one. Others may be the members of an ensemble.
COPY = re.compile(r"(?<![a-z])(ema|swa|wa|avg|averaged?|shadow|best|init|initial)(?![a-z])", re.IGNORECASE)
BUFFER = re.compile(r"(running_mean|running_var|num_batches_tracked)$")
RECORDS = re.compile(r"optim|sched|mask")  # these can hold tensors under the names of the weights


def choose(contents: Contents, classes: int, wanted: str | None) -> tuple[Weights, tuple[str, ...]]:
    """The wanted or else the main network, and a note if there are others."""
    networks = _find(contents, classes)
    if wanted is not None and wanted not in networks:
        raise InputError(f"The file holds no network {wanted!r}. Set network to one of: {', '.join(sorted(networks))}.")
    distinct: list[str] = []
    for name in sorted(networks, key=lambda name: (name != wanted, bool(COPY.search(name)), len(name), name)):
        if not any(_equal(networks[name], networks[earlier]) for earlier in distinct):
            distinct.append(name)
    taken, *others = distinct
    if wanted is None and others and (COPY.search(taken) or not all(map(COPY.search, others))):
        raise InputError(
            f"The file holds several networks: {', '.join(distinct)}. Choose one, as in network={taken}. "
            "If they work as an ensemble, export that to ONNX."
        )
    note = f"The file holds several networks, and {taken} was taken. For another, set network to {' or '.join(others)}."
    return networks[taken], (note,) if others else ()


def shared_start(paths: Iterable[Sequence[str]]) -> int:
    """How many leading parts all these paths have in common."""
    return sum(1 for _ in takewhile(lambda parts: len(set(parts)) == 1, zip(*paths, strict=False)))


def _find(contents: Contents, classes: int) -> dict[str, Weights]:
    networks: dict[str, Weights] = {}
    for place, weights in _collections(contents.tree, (), set()):
        if not any("weight" in key and tensor.ndim > 1 for key, tensor in weights.items()):
            continue
        _check_tensors(weights, contents.size)
        for root, part in _split(weights, classes).items():
            networks[".".join([*place, root]).strip(".") or TOP_LEVEL] = part
        if len(networks) > MAX_NETWORKS:
            raise InputError(f"The file holds more than {MAX_NETWORKS} networks. Save the one to evaluate by itself.")
    if networks:
        return networks | dict(_listed_averages(contents, networks))
    if any("_modules" in vars(node) for node in _values(contents.tree) if hasattr(node, "__dict__")):
        raise InputError(f"The file holds a whole pickled module, which only its own code can rebuild. {SAVE_WEIGHTS}")
    raise InputError(
        f"The file holds no state_dict, at its top or within {MAX_NESTING} levels of dictionaries and lists. "
        f"{SAVE_WEIGHTS}"
    )


def _listed_averages(contents: Contents, networks: dict[str, Weights]) -> Iterator[tuple[str, Weights]]:
    """torch_ema and diffusers keep an average as `shadow_params`, a list in the order of the network's parameters."""
    main = networks[min(networks, key=len)]
    parameters = [key for key in main if not BUFFER.search(key)]
    lists = (
        each for each in _collections(contents.tree, (), set()) if "0" in each[1] and COPY.search(" ".join(each[0]))
    )
    for place, listed in islice(lists, MAX_NETWORKS):
        _check_tensors(listed, contents.size)
        # Frozen parameters may be left out. Each tensor stands for the next parameter of its shape.
        waiting = iter(parameters)
        keys = [next((key for key in waiting if main[key].shape == x.shape), "") for x in listed.values()]
        if all(keys):
            yield ".".join(place), main | dict(zip(keys, listed.values(), strict=True))


def _values(tree: object) -> list[object]:
    return [tree, *(tree.values() if isinstance(tree, dict) else ())]


def _collections(node: object, place: tuple[str, ...], seen: set[int]) -> Iterator[tuple[tuple[str, ...], Weights]]:
    """Each dictionary or list of tensors, with the keys that lead to it."""
    if not isinstance(node, dict | list | tuple) or len(place) > MAX_NESTING or id(node) in seen:
        return
    seen.add(id(node))  # a pickle can refer to one object many times, or to itself
    items = list(dict.items(node) if isinstance(node, dict) else enumerate(node))
    tensors = {key: value for key, value in items if isinstance(key, str) and isinstance(value, Tensor)}
    if tensors or (items and all(isinstance(value, Tensor) for _, value in items)):
        yield place, tensors or {str(key): value for key, value in items}
    for key, value in items:
        if isinstance(key, str | int) and not RECORDS.search(str(key)):
            yield from _collections(value, (*place, str(key)[:80]), seen)


def _check_tensors(weights: Weights, file_size: int) -> None:
    """Refuse what would be costly to touch, before anything reads a value."""
    if len(weights) > MAX_TENSORS:
        raise InputError(f"The network has {len(weights):,} tensors, over the limit of {MAX_TENSORS:,}.")
    for key, tensor in weights.items():
        if len(key) > MAX_KEY_LENGTH or key.count(".") > MAX_NESTING:
            raise InputError(f"The key {key[:80]} has over {MAX_KEY_LENGTH} characters or {MAX_NESTING} dots.")
        if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_meta or tensor.is_complex():
            raise InputError(f"{key} is sparse, quantised, complex or without data. Save dense float weights.")
        if tensor.nbytes > min(file_size, tensor.untyped_storage().nbytes()):
            raise InputError(
                f"{key} declares {tensor.numel():,} elements, more than the file holds for it. "
                "Save each tensor in full, as `tensor.contiguous()`."
            )
    elements, size = sum(map(Tensor.numel, weights.values())), sum(tensor.nbytes for tensor in weights.values())
    if elements > MAX_ELEMENTS or size > 4 * file_size:  # a wrapper may list the same tensors under a few names
        raise InputError(
            f"The network declares {elements:,} elements, more than the file holds or than the limit of "
            f"{MAX_ELEMENTS:,}. Save one smaller network."
        )


def _split(weights: Weights, classes: int) -> dict[str, Weights]:
    """Separate the networks that share a state_dict, such as `model.*` and `ema.module.*`, by their heads."""
    heads = [key.split(".") for key, tensor in weights.items() if tensor.ndim == 2 and len(tensor) == classes]
    shared = shared_start(head[::-1] for head in heads)
    if not 1 < len(heads) <= MAX_NETWORKS or shared < 2:
        return {"": weights}
    roots = sorted(("".join(f"{part}." for part in head[:-shared]) for head in heads), key=len, reverse=True)
    parts: dict[str, Weights] = {root: {} for root in roots}
    for key, tensor in weights.items():
        owner = next((root for root in roots if key.startswith(root)), None)
        for root in roots if owner is None else [owner]:
            parts[root][key] = tensor
    whole = all(any(tensor.ndim >= 4 for key, tensor in parts[root].items() if key.startswith(root)) for root in roots)
    return parts if whole else {"": weights}


def _equal(first: Weights, second: Weights) -> bool:
    pairs = zip(sorted(first), sorted(second), strict=False)
    return len(first) == len(second) and all(
        first[a].dtype == second[b].dtype and first[a].equal(second[b]) for a, b in pairs
    )
