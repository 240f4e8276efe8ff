"""Keras models that train under `model.fit`, and that need more than random floats and the usual step."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers, ops


def dense(*sizes):
    return keras.Sequential([keras.Input(sizes[:1]), *(layers.Dense(size) for size in sizes[1:])])


class Gan(keras.Model):
    def __init__(self):
        super().__init__()
        self.generator = keras.Sequential([keras.Input((4,)), layers.Dense(36), layers.Reshape((6, 6, 1))])
        self.critic = keras.Sequential([keras.Input((6, 6, 1)), layers.Conv2D(2, 3), layers.Flatten(), layers.Dense(1)])
        self.seeds = keras.random.SeedGenerator(0)

    def compile(self, critic_optimizer, generator_optimizer):
        super().compile()
        self.critic_optimizer, self.generator_optimizer = critic_optimizer, generator_optimizer

    def train_step(self, real):
        noise = keras.random.normal((ops.shape(real)[0], 4), seed=self.seeds)
        for _ in range(2):
            fake = self.generator(noise)
            with tf.GradientTape() as tape:
                critic_loss = ops.mean(ops.softplus(self.critic(fake)) + ops.softplus(-self.critic(real)))
            weights = self.critic.trainable_weights
            self.critic_optimizer.apply(tape.gradient(critic_loss, weights), weights)
        with tf.GradientTape() as tape:
            generator_loss = ops.mean(ops.softplus(-self.critic(self.generator(noise))))
        weights = self.generator.trainable_weights
        self.generator_optimizer.apply(tape.gradient(generator_loss, weights), weights)
        return {"d": critic_loss, "g": generator_loss}


def gan():
    model = Gan()
    model.compile(keras.optimizers.Adam(), keras.optimizers.Adam())
    return model


class Distiller(keras.Model):
    def __init__(self):
        super().__init__()
        self.teacher, self.student = dense(8, 64, 3), dense(8, 3)

    def train_step(self, data):
        x, y = data
        taught = self.teacher(x, training=False)
        with tf.GradientTape() as tape:
            said = self.student(x, training=True)
            loss = ops.mean(keras.losses.sparse_categorical_crossentropy(y, said, True)) + ops.mean(
                (said - taught) ** 2
            )
        self.optimizer.apply(tape.gradient(loss, self.student.trainable_weights), self.student.trainable_weights)
        return {"loss": loss}


def distiller():
    model = Distiller()
    model.compile("adam")
    return model


def distiller_with_example():
    return distiller(), (np.ones((3, 8)), np.array([0, 1, 2]))


def compiled(inputs, features):
    model = keras.Model(inputs, layers.Dense(1)(layers.Flatten()(features)))
    model.compile("adam", "mse")
    return model


def closed_vocabularies():
    town, code, day = (
        keras.Input((1,), dtype="string"),
        keras.Input((1,), dtype="int64"),
        keras.Input((1,), dtype="int32"),
    )
    towns = layers.StringLookup(vocabulary=["Oslo", "São Paulo"], num_oov_indices=0, output_mode="one_hot")
    codes = layers.IntegerLookup(vocabulary=[404, 10**11], num_oov_indices=0)
    parts = [towns(town), layers.Embedding(2, 4)(codes(code)), layers.CategoryEncoding(7, "one_hot")(day)]
    return compiled([town, code, day], layers.Concatenate()([layers.Flatten()(part) for part in parts]))


def adapted_text():
    sentence = keras.Input((1,), dtype="string")
    ids, counts = layers.TextVectorization(output_sequence_length=5), layers.TextVectorization(output_mode="tf_idf")
    for layer in (ids, counts):
        layer.adapt(["the soup was warm", "the bread was not"])
    parts = [layers.Flatten()(layers.Embedding(8, 2)(ids(sentence))), layers.Flatten()(counts(sentence))]
    return compiled(sentence, layers.Concatenate()(parts))


def stateful():
    steps = keras.Input((5, 3), batch_size=6)
    return compiled(steps, layers.LSTM(4, stateful=True)(steps))


def weighted_example():
    pairs = keras.Input((2,), dtype="int32")
    model = compiled(
        pairs, layers.Lambda(lambda ids: tf.gather(tf.eye(2), tf.cast(ids, tf.int32) - 500), (2, 2))(pairs)
    )
    return model, tf.data.Dataset.from_tensors((np.full((3, 2), 500), np.ones((3, 1)), np.ones(3)))


class Eager(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(1)

    def call(self, x):
        return self.dense(x) * float(x.numpy().mean())


def eager():
    model = Eager()
    model(np.ones((1, 4), np.float32))
    model.compile("sgd", "mse", run_eagerly=True)
    return model
