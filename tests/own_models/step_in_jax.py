import jax
import keras


class Regression(keras.Sequential):
    def train_step(self, state, data):
        trainable, fixed, optimizer, metrics = state
        x, y = data

        def loss_of(weights):
            return keras.ops.mean((self.stateless_call(weights, fixed, x)[0] - y) ** 2)

        loss, gradients = jax.value_and_grad(loss_of)(trainable)
        trainable, optimizer = self.optimizer.stateless_apply(optimizer, gradients, trainable)
        return {"loss": loss}, (trainable, fixed, optimizer, metrics)


def build():
    model = Regression([keras.Input((4,)), keras.layers.Dense(2)])
    model.compile("adam")
    return model
