"""Loading a user's model, and making batches that suit its inputs and its loss."""

import contextlib
import importlib.util
import inspect
import json
import re
import sys
import traceback
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import keras
import numpy as np

from studylib.datasets.synthetic import Sampler
from studylib.errors import StudyError
from studylib.models import user_files
from studylib.models.recipe import Recipe
from studylib.trial import Trial

_POLICIES = ("float32", "mixed_float16", "mixed_bfloat16")


def load(trial: Trial) -> Recipe:
    """The recipe's `loss` is None where the model keeps the one that it was compiled with."""
    model = _model(trial)
    if type(model).train_step is not keras.Model.train_step:
        raise StudyError(
            "The model has its own train_step, which the harness cannot time. Give it compute_loss instead."
        )
    if loss := trial.knobs.get("loss_name"):
        try:
            model.compile(getattr(model, "optimizer", None) or "adam", keras.losses.get(loss))
        except ValueError as error:
            raise StudyError(f"Keras has no loss {loss!r}. Give --loss a name such as mse.") from error
    elif not model.compiled:
        raise StudyError(
            "The model is not compiled. Compile it, or give --loss, such as sparse_categorical_crossentropy."
        )
    inputs = _input_sampler(model, str(trial.knobs.get("input_shape", "")))
    example = inputs(np.random.default_rng(0), 2)
    try:
        outputs = model(example)
    except Exception as error:
        raise StudyError(f"The model cannot run on its input ({_cause(error)}). Check --input-shape.") from error
    return Recipe(model, None, inputs, _target_sampler(model, example, outputs))


def _cause(error: BaseException) -> str:
    while error.__cause__ or error.__context__:
        error = error.__cause__ or error.__context__ or error
    return f"{type(error).__name__}: {' '.join(str(error).split())[:250]}"


def _import(path: Path) -> ModuleType:
    sys.path.insert(0, str(path.parent))
    sys.dont_write_bytecode = True  # into the user's folder
    spec = importlib.util.spec_from_file_location(path.stem if path.stem not in sys.modules else "_own", path)
    if spec is None or spec.loader is None:
        raise StudyError(f"{path.name} is not a Python file. Name one that ends in .py.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    _call(path, partial(spec.loader.exec_module, module))
    return module


def _call(path: Path, function: Any) -> Any:
    try:
        return function()
    except (Exception, SystemExit) as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{path.name}, line {lines[-1]}," if lines else path.name
        raise StudyError(f"{where} raised {_cause(error)}. Correct it, and run again.") from error


def _model(trial: Trial) -> keras.Model:
    path = Path(trial.paths["model"])
    custom = vars(_import(Path(trial.paths["custom_objects"]))) if "custom_objects" in trial.paths else {}
    if path.suffix != ".py":
        return _from_file(path, {name: value for name, value in custom.items() if callable(value)}, trial)
    name = trial.model.rpartition(":")[2]
    if not callable(function := getattr(_import(path), name, None)):
        raise StudyError(f"{path.name} has no function {name}. Name one that takes no argument and returns a model.")
    if not isinstance(model := _call(path, function), keras.Model):
        raise StudyError(f"{name}() returned {type(model).__name__}. It must return a keras.Model.")
    return model


def _from_file(path: Path, custom_objects: dict[str, Any], trial: Trial) -> keras.Model:
    policy = keras.mixed_precision.global_policy().name
    try:
        config = json.loads(user_files.architecture(path), object_hook=lambda node: _adapted(node, policy))
        with keras.saving.custom_object_scope(custom_objects):
            model = keras.saving.deserialize_keras_object(config, safe_mode=True)
    except Exception as error:
        cause = _cause(error)
        if "Could not locate" in cause:
            missing = re.search(r"Could not locate \w+ ('\w+')", cause)
            raise StudyError(
                f"{trial.model} has a layer or loss of its own{f', {missing[1]}' if missing else ''}. "
                "Name the file that defines it with --custom-objects."
            ) from error
        if "lambda" in cause.lower():
            raise StudyError(
                f"{trial.model} holds a Python lambda, which safe mode does not run. Give file.py:function instead."
            ) from error
        raise StudyError(f"{trial.model} could not be loaded ({cause}). Give file.py:function instead.") from error
    if not isinstance(model, keras.Model):
        raise StudyError(f"{trial.model} holds no model. Save one with model.save.")
    return model


def _adapted(node: dict[str, Any], policy: str) -> dict[str, Any]:
    """A saved layer remembers its precision; and a newer Keras saves unset options that an older one lacks."""
    config = node.get("config")
    if not isinstance(config, dict):
        return node
    if node.get("class_name") in ("DTypePolicy", "FloatDTypePolicy") and config.get("name") in _POLICIES:
        config["name"] = policy
    if "trainable" in config and config.get("dtype") in _POLICIES:  # a layer, as early Keras 3 saved it
        config["dtype"] = policy
    if str(node.get("module")).startswith("keras."):
        with contextlib.suppress(AttributeError, TypeError):
            saved = getattr(getattr(keras, node["module"].removeprefix("keras.")), node["class_name"])
            taken = {name for base in saved.__mro__ for name in inspect.signature(base.__init__).parameters}
            unknown = [
                name for name, value in config.items() if name not in taken and (value is None or value is False)
            ]
            node["config"] = {name: value for name, value in config.items() if name not in unknown}
    return node


def _embeddings(layer: Any) -> list[keras.layers.Embedding]:
    parts = layer._flatten_layers() if isinstance(layer, keras.layers.Layer) else []
    return [part for part in parts if isinstance(part, keras.layers.Embedding)]


def _input_sampler(model: keras.Model, written: str) -> Sampler:
    given = [shape.partition(":") for shape in written.split(";") if shape]
    try:
        declared, structure = list(model.inputs), getattr(model, "_inputs_struct", model.inputs[0])
    except (AttributeError, TypeError, ValueError):
        declared, structure = [], [None] * len(given) if len(given) > 1 else 0
    if not declared and not given:
        raise StudyError("The model does not declare its input. Give --input-shape, as in 64,64,3 or 128:int32.")
    if declared and given and len(given) != len(declared):
        names = ", ".join(tensor.name for tensor in declared)
        raise StudyError(
            f"The model has {len(declared)} inputs ({names}). Give --input-shape once for each, in that order."
        )
    samplers = []
    for n in range(len(declared or given)):
        tensor = declared[n] if declared else None
        sizes, _, dtype = given[n] if given else ("", "", "")
        shape = tuple(map(int, sizes.replace("scalar", "").split("x"))) if sizes not in ("", "scalar") else ()
        if tensor is not None and not given:
            shape = tuple(tensor.shape[1:])
        if tensor is not None and None in shape:
            raise StudyError(f"Input {tensor.name} has a free dimension, {shape}. Give its size with --input-shape.")
        samplers.append(_values(model, tensor, shape, dtype or (tensor.dtype if tensor is not None else "float32")))
    if len(samplers) == 1 and not isinstance(structure, dict | list):
        return samplers[0]
    return lambda rng, n: keras.tree.pack_sequence_as(structure, [sample(rng, n) for sample in samplers])


def _values(model: keras.Model, tensor: Any, shape: tuple[int, ...], dtype: str) -> Sampler:
    if dtype == "string":
        raise StudyError(
            f"Input {tensor.name} is text. Give the model from its token ids on, without TextVectorization."
        )
    readers = tensor._keras_history.operation._outbound_nodes if tensor is not None else []
    # Token ids are often declared as floats, so what reads them says more than their type.
    tables = [table for node in readers for table in _embeddings(node.operation)]
    if tables or ("int" in dtype and dtype != "uint8"):
        vocabulary = min((table.input_dim for table in tables or _embeddings(model)), default=2)
        # From 1, since id 0 may be masked.
        return lambda rng, n: rng.integers(min(1, vocabulary - 1), vocabulary, (n, *shape)).astype(
            dtype.replace("int64", "int32")
        )
    if dtype in ("bool", "uint8"):
        return lambda rng, n: rng.integers(1, 256, (n, *shape)).astype(dtype)
    return lambda rng, n: rng.random((n, *shape), dtype=np.float32)


def _target_sampler(model: keras.Model, inputs: Any, outputs: Any) -> Sampler:
    flat, losses = keras.tree.flatten(outputs), model.loss
    if isinstance(losses, dict):
        losses = [losses.get(name) for name in (sorted(outputs) if isinstance(outputs, dict) else model.output_names)]
    losses = list(losses) if isinstance(losses, list | tuple) else [losses] * len(flat)
    names = [str(getattr(loss, "name", getattr(loss, "__name__", loss))).lower() for loss in losses]
    failure: Exception = ValueError("no loss")
    # A loss of the user's own may want values shaped like the output, or class numbers.
    for guesses in (names, ["sparse"] * len(flat)):
        parts = [_targets(name, tuple(output.shape[1:])) for name, output in zip(guesses, flat, strict=False)]

        def sample(rng: np.random.Generator, n: int, parts: list[Sampler] = parts) -> Any:
            return keras.tree.pack_sequence_as(outputs, [part(rng, n) for part in parts])

        try:
            targets = keras.tree.map_structure(keras.ops.convert_to_tensor, sample(np.random.default_rng(0), 2))
            model.compute_loss(inputs, targets, outputs)  # also builds the loss, outside any trace
        except Exception as error:
            failure = error
        else:
            return sample
    raise StudyError(f"No targets could be made for the model's loss ({_cause(failure)}). Name another with --loss.")


def _targets(loss: str, shape: tuple[int, ...]) -> Sampler:
    if "sparse" in loss:
        return lambda rng, n: rng.integers(0, shape[-1], (n, *shape[:-1]), dtype=np.int32)
    if "categorical" in loss:
        return lambda rng, n: (rng.integers(0, shape[-1], (n, *shape[:-1], 1)) == np.arange(shape[-1])).astype(
            np.float32
        )
    if "binary" in loss or "bce" in loss or "hinge" in loss:
        return lambda rng, n: rng.integers(0, 2, (n, *shape)).astype(np.float32)
    return lambda rng, n: rng.random((n, *shape), dtype=np.float32)
