"""ParaDnn's families of generated models."""

import keras
from keras import layers as nn

from studylib.models.recipe import Recipe, classifier


def fc(layers: int, nodes: int, input_units: int, output_units: int) -> Recipe:
    x = inputs = keras.Input((input_units,))
    for _ in range(layers):
        x = nn.Dense(nodes, activation="relu")(x)
    return classifier(inputs, nn.Dense(output_units)(x))
