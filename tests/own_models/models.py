"""Models as users write them."""

import keras
from keras import layers


class ChannelGate(layers.Layer):
    def build(self, input_shape):
        self.gate = layers.Dense(input_shape[-1], activation="sigmoid")
        self.gate.build((None, input_shape[-1]))

    def call(self, x):
        return x * self.gate(keras.ops.mean(x, axis=(1, 2)))[:, None, None, :]


def gated_cnn():
    model = keras.Sequential(
        [
            keras.Input((32, 32, 3)),
            layers.Conv2D(32, 3, activation="relu"),
            ChannelGate(),
            layers.Conv2D(32, 3, strides=2, activation="relu"),
            layers.GlobalAveragePooling2D(),
            layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.AdamW(3e-4), "categorical_crossentropy", metrics=["accuracy"])
    return model


def translator():
    source, target = (keras.Input((None,), dtype="int32", name=name) for name in ("source", "target"))
    embed = layers.Embedding(500, 32, mask_zero=True)
    memory, x = embed(source), embed(target)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 16)(x, x, use_causal_mask=True))
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 16)(x, memory))
    model = keras.Model({"source": source, "target": target}, layers.Dense(500)(layers.Dense(64, activation="relu")(x)))
    model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    return model


def two_heads():
    x = inputs = keras.Input((6,))
    model = keras.Model(
        inputs, [layers.Dense(3, name="kind")(x), layers.Dense(1, activation="sigmoid", name="risk")(x)]
    )
    model.compile(
        "rmsprop", {"kind": keras.losses.SparseCategoricalCrossentropy(from_logits=True), "risk": "binary_crossentropy"}
    )
    return model


class Bare(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(2)

    def call(self, x):
        return self.dense(x)


def with_lambda():
    return keras.Sequential([keras.Input((4,)), layers.Lambda(lambda x: 2 * x), layers.Dense(1)])


def broken():
    raise RuntimeError("no data at hand")


def not_a_model():
    return 42
