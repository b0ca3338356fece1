"""Save and load a model's weights as a safetensors file."""

import json
import os
import shutil
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from nn import architecture, runs, state
from nn.layers import Sequential
from nn.module import Module
from nn.optimizers import Optimizer
from nn.parts import Tensor
from nn.state import Arrays
from nn.tensors import first_name, tensors, tensors_of_version_1, tie, ties

VERSIONS = ("1", "2")
_VERSION, _PLAN, _RUN = "gradwalk.version", "gradwalk.architecture", "gradwalk.run"
_STATE, _TIES, _CHECKSUMS = "gradwalk.state", "gradwalk.ties", "gradwalk.checksums"


def save(model: Module, path: str | os.PathLike[str], optimizer: Optimizer | None = None) -> None:
    """Write `model` to `path`. An earlier file there is replaced whole or not at all.

    With its `optimizer`, the file holds all that training needs to go on exactly.
    """
    if not isinstance(model, Module):
        raise TypeError(f"save takes a Module and then a path, not a {type(model).__name__} first")
    with model._memo.checked_once(model):  # this refuses computed weights, which a file would lack
        content = _content(model, optimizer)
    _replace(Path(path).resolve(), content)


def _content(model: Module, optimizer: Optimizer | None) -> bytes:
    table, plan = tensors(model), architecture.describe(model)
    if not (table or plan):
        raise ValueError(f"this {type(model).__name__} has no weights to save")
    arrays = {name: tensor.read() for name, tensor in table.items()}
    metadata = {_VERSION: VERSIONS[-1]}
    if plan and architecture.size(plan) == _count(arrays):
        metadata |= {_PLAN: json.dumps(plan), _TIES: json.dumps(ties(model))}
    metadata[_STATE] = json.dumps(state.capture(model, arrays))
    metadata[_RUN] = json.dumps(runs.capture(model, optimizer, arrays))
    metadata[_CHECKSUMS] = json.dumps(_checksums(arrays, metadata))
    return bytes(_safetensors().numpy.save(arrays, metadata))


def load(
    path: str | os.PathLike[str], into: Module | None = None, optimizer: Optimizer | None = None
) -> Any:
    """Return the model saved at `path`, or copy its weights `into` a model and return that.

    A user's own Module and a file from PyTorch need `into`, and so does an `optimizer` that is to
    go on from the saved one. After an error both are as they were.
    """
    if into is not None and not isinstance(into, Module):
        raise TypeError(f"into must be a model, such as MLP(2, [4, 1]), not {into!r}")
    if optimizer is not None and into is None:
        raise TypeError("an optimizer holds the leaves of one model: pass that model as into")
    try:
        return _load(Path(path), into, optimizer)
    except ValueError as error:
        raise ValueError(f"cannot load {path}: {error}") from None


def _load(path: Path, into: Module | None, optimizer: Optimizer | None) -> Any:
    arrays, metadata = _read(path)
    found = _checksums(arrays, metadata)
    try:
        saved = state.decoded(json.loads(metadata.get(_STATE, "{}")), arrays)
        run = runs.decoded(json.loads(metadata.get(_RUN, "{}")), arrays)
        pairs = json.loads(metadata.get(_TIES, "[]"))
        written = dict(json.loads(metadata.get(_CHECKSUMS, "{}")))
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError) as error:
        raise ValueError(f"its metadata is damaged ({error!r})") from None
    plan = _plan(metadata, arrays)
    changed = [name for name, crc in found.items() if written.get(name, crc) != crc]
    _require_intact([name for name in changed if name in metadata])
    model = _rebuild(plan, arrays, ours=_VERSION in metadata) if into is None else into
    targets = tensors_of_version_1(model) if metadata.get(_VERSION) == "1" else tensors(model)
    own = state.arrays_of(model)
    if isinstance(model, Sequential):
        arrays, saved = _renumbered(arrays, saved, [*targets, *own])
    for name in own.keys() & arrays.keys() - targets.keys():  # PyTorch's buffers
        _check_shape(name, arrays[name].shape, own[name].shape)
        saved[name] = arrays.pop(name).astype(own[name].dtype)
    for name in saved.keys() & targets.keys() - arrays.keys():  # weights kept as plain numbers
        if isinstance(saved[name], np.ndarray):
            arrays[name] = saved.pop(name)
    for name in arrays.keys() - targets.keys():  # PyTorch has tied weights under each name
        first = first_name(model, name, targets)
        if first != name and np.array_equal(arrays.setdefault(first, arrays[name]), arrays[name]):
            del arrays[name]
    _check_shapes(arrays, targets)
    _check_plan(plan, model)
    _require_intact(changed)
    restore, resume = state.restoring(model, saved), runs.resuming(model, optimizer, run)
    _assign(arrays, targets)
    restore()
    resume()
    if into is None and pairs:
        tie(model, pairs)
    return model.eval() if into is None else model


def _require_intact(changed: list[str]) -> None:
    if changed:
        raise ValueError(f"it is damaged: {_some(changed)} changed after it was saved")


def _checksums(arrays: Arrays, metadata: dict[str, str]) -> dict[str, int]:
    texts = {key: metadata[key].encode() for key in (_PLAN, _STATE, _TIES, _RUN) if key in metadata}
    contents: dict[str, Any] = {
        name: np.ascontiguousarray(array).data for name, array in arrays.items()
    }
    contents |= texts
    return {name: zlib.crc32(content) for name, content in contents.items()}


def _replace(path: Path, content: bytes) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(f"cannot save to {path}: there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise OSError(f"cannot save to {path}: it is a folder or a device, not a file")
    draft = path.with_name(f".{os.urandom(16).hex()}.part")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _read(path: Path) -> tuple[Arrays, dict[str, str]]:
    safetensors = _safetensors()
    path.open("rb").close()  # Python's errors name the file and the cause; safetensors' do not.
    try:
        with safetensors.safe_open(path, framework="np") as file:
            metadata, names = file.metadata() or {}, file.keys()
            if (version := metadata.get(_VERSION, "1")) not in VERSIONS:
                raise ValueError(
                    f"it has format version {version}, and this gradwalk reads up to version "
                    f"{VERSIONS[-1]}. Upgrade gradwalk."
                )
            for name in names:
                dtype = file.get_slice(name).get_dtype()
                if dtype[0] not in "IU" and dtype not in ("F16", "F32", "F64", "BOOL"):
                    raise ValueError(f"{name} has dtype {dtype}, not float16, float32 or float64")
            return {name: file.get_tensor(name) for name in names}, metadata
    except safetensors.SafetensorError as error:
        raise ValueError(
            f"it is cut off or is not a safetensors file ({error}). "
            "From PyTorch, write one with safetensors.torch.save_file."
        ) from None


def _count(arrays: Arrays) -> int:
    return sum(array.size for array in arrays.values())


def _plan(metadata: dict[str, str], arrays: Arrays) -> architecture.Plan | None:
    if _PLAN not in metadata:
        return None
    try:
        plan: architecture.Plan = json.loads(metadata[_PLAN])
        size = architecture.size(plan)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"its architecture is damaged ({error})") from None
    if "function" in plan or size != _count(arrays):
        raise ValueError(f"its architecture has {size:,} weights but it holds {_count(arrays):,}")
    return plan


def _rebuild(plan: architecture.Plan | None, arrays: Arrays, ours: bool) -> Any:
    if plan is None:
        cause = (
            "the model has a class, function or attribute of your own, and a file holds no code"
            if ours
            else "it was not written by nn.save, so it does not name its layers and activations"
        )
        shapes = _some([f"{name} {array.shape}" for name, array in arrays.items()])
        raise ValueError(
            f"{cause}. Build the model, then call load(path, into=model). The file holds {shapes}."
        )
    try:
        return architecture.build(plan, np.result_type(np.float32, *arrays.values()))
    except (KeyError, TypeError, RecursionError) as error:
        raise ValueError(f"its architecture is damaged ({error!r})") from None


def _steps(names: Collection[str]) -> list[str]:
    return sorted(filter(str.isdecimal, {name.partition(".")[0] for name in names}), key=int)


def _renumbered(arrays: Arrays, saved: dict[str, Any], names: list[str]) -> tuple[Any, Any]:
    """Match steps by their order, as a Flatten or a Dropout in PyTorch shifts their numbers."""
    theirs, ours = _steps(arrays), _steps(names)
    numbers = dict(zip(theirs, ours, strict=True)) if len(theirs) == len(ours) else {}

    def renamed(named: dict[str, Any]) -> dict[str, Any]:
        split = [(*name.partition("."), item) for name, item in named.items()]
        return {numbers.get(step, step) + dot + rest: item for step, dot, rest, item in split}

    return renamed(arrays), renamed(saved)


def _some(names: list[str], most: int = 8) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return (", ".join(names[:most]) or "nothing") + more


def _check_shapes(arrays: Arrays, targets: dict[str, Tensor]) -> None:
    problems = []
    if missing := [name for name in targets if name not in arrays]:
        problems.append(f"the file lacks {_some(missing)}")
    if extra := [name for name in arrays if name not in targets]:
        problems.append(f"the model has no {_some(extra)}")
    if problems:
        raise ValueError(", and ".join(problems))
    for name, target in targets.items():
        if (dtype := arrays[name].dtype).kind != "f":
            raise ValueError(f"{name} has dtype {dtype}, not float16, float32 or float64")
        _check_shape(name, arrays[name].shape, target.shape)


def _check_shape(name: str, saved: tuple[int, ...], own: tuple[int, ...]) -> None:
    if saved != own:
        raise ValueError(f"{name} has shape {saved} in the file but {own} in the model")


def _check_plan(plan: architecture.Plan | None, model: Module) -> None:
    own = architecture.describe(model)
    if plan and own and (saved := architecture.functions(plan)) != architecture.functions(own):
        raise ValueError(
            f"its model applies {_some(saved)}, but this one applies "
            f"{_some(architecture.functions(own))}. load(path) rebuilds the saved model."
        )


def _assign(arrays: Arrays, targets: dict[str, Tensor]) -> None:
    before = {name: target.read() for name, target in targets.items()}
    try:
        with np.errstate(over="ignore"):
            for name, target in targets.items():
                target.write(arrays[name])
        for name, target in targets.items():
            held, given = target.read(), arrays[name]
            if not (
                np.array_equal(held, given)
                or np.allclose(held, given.astype(float), 1e-6, 1e-37, True)
            ):
                raise ValueError(
                    f"the model cannot hold the file's {name}: some of those weights are fixed "
                    "numbers, are tied to others, or are too large for float32"
                )
    except BaseException:
        for name, target in targets.items():
            target.write(before[name])
        raise


def _safetensors() -> Any:
    try:
        import safetensors.numpy
    except ImportError as error:
        raise ImportError(
            "saving and loading weights needs safetensors, which is not installed or has no build "
            "for this Python. Try `pip install safetensors`. All else works without it."
        ) from error
    return safetensors
