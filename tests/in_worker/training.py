import keras
import numpy as np

from studylib.backends import backend_module
from studylib.models.build import build
from studylib.trial import Trial

STEPS = 3


def flat(weights):
    return np.concatenate([np.ravel(np.asarray(weight)) for weight in weights])


def updates_by_harness(**settings):
    trial = Trial(**settings)
    stepper = backend_module(trial.backend).BackendStepper(trial, lambda: build(trial))
    before = flat(stepper.weights())
    batch = stepper.recipe.batch(trial.global_batch_size, seed=1)
    stepper.step(batch)
    stepper.repeat(stepper.place(batch), STEPS - 1)
    loss = stepper.synchronise()
    return {"change": (flat(stepper.weights()) - before).tolist(), "updates": stepper.updates(), "loss": loss}


def updates_by_fit(**settings):
    trial = Trial(**settings)
    recipe = build(trial)
    before = flat(map(keras.ops.convert_to_numpy, recipe.model.trainable_variables))
    inputs, targets = recipe.batch(trial.batch_size, seed=1)
    history = recipe.model.fit(inputs, targets, trial.batch_size, epochs=STEPS, shuffle=False, verbose=0)
    after = flat(map(keras.ops.convert_to_numpy, recipe.model.trainable_variables))
    return {"change": (after - before).tolist(), "loss": history.history["loss"][-1]}
