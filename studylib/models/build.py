"""From a trial to a compiled Keras model."""

import importlib

import keras

from studylib.models.catalogue import MODELS
from studylib.models.recipe import Recipe
from studylib.trial import Trial


def build(trial: Trial) -> Recipe:
    keras.utils.set_random_seed(trial.seed)
    mixed = trial.precision.startswith("mixed")
    keras.mixed_precision.set_global_policy(trial.precision if mixed else "float32")
    module, function = MODELS[trial.model].builder.split(".")
    recipe = getattr(importlib.import_module(f"studylib.models.{module}"), function)(**trial.knobs)
    optimizer = _optimizer(trial)
    if trial.precision == "mixed_float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    recipe.model.compile(optimizer, recipe.loss, jit_compile=False, auto_scale_loss=False)
    return recipe


def _optimizer(trial: Trial) -> keras.optimizers.Optimizer:
    rate = trial.learning_rate
    if trial.optimizer == "adam":
        return keras.optimizers.Adam(rate or 0.001)
    if trial.optimizer == "rmsprop":
        # ParaDnn's settings.
        return keras.optimizers.RMSprop(rate or 0.1, rho=0.9, momentum=0.9, epsilon=1.0)
    return keras.optimizers.SGD(rate or 0.01, momentum=0.9, nesterov=True)
