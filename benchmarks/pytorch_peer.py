"""The peer benchmark's models in PyTorch eager. It runs in an environment of its own, without studylib.

It takes one case as JSON and prints its parameters and examples a second.
"""

import itertools
import json
import math
import statistics
import sys
import time
from typing import Any

import torch
from torch import Tensor, nn

WINDOWS, WINDOW_S, BATCHES = 5, 0.4, 8

Made = tuple[nn.Module, list[Tensor], Tensor]  # a model, its inputs and its targets


def fc(n: int, layers: int, nodes: int, input_units: int, output_units: int) -> Made:
    sizes = itertools.pairwise([input_units, *[nodes] * layers])
    hidden = [part for size in sizes for part in (nn.Linear(*size), nn.ReLU())]
    model = nn.Sequential(*hidden, nn.Linear(nodes, output_units))
    return model, [torch.randn(n, input_units)], torch.randint(output_units, (n,))


def small_cnn(n: int, image: int, output_units: int) -> Made:
    model = nn.Sequential(
        *(
            part
            for size in ((1, 32), (32, 64))
            for part in (nn.Conv2d(*size, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        ),
        nn.Flatten(),
        nn.Dropout(0.25),
        nn.Linear(64 * (image // 4) ** 2, 128),
        nn.ReLU(),
        nn.Linear(128, output_units),
    )
    return model, [torch.randn(n, 1, image, image)], torch.randint(output_units, (n,))


def convolution(channels: int, filters: int, size: int, stride: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(channels, filters, size, stride, size // 2, bias=False), nn.BatchNorm2d(filters))


class Block(nn.Module):
    def __init__(self, channels: int, filters: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.width = filters * (4 if bottleneck else 1)
        # Keras's ResNet-50 strides in a bottleneck's first convolution.
        path = [convolution(channels, filters, 1 if bottleneck else 3, stride), nn.ReLU(inplace=True)]
        path.append(convolution(filters, filters, 3))
        if bottleneck:
            path += [nn.ReLU(inplace=True), convolution(filters, self.width, 1)]
        self.path = nn.Sequential(*path)
        same = (stride, channels) == (1, self.width)
        self.shortcut = nn.Identity() if same else convolution(channels, self.width, 1, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.path(x) + self.shortcut(x)).relu_()


def resnet(n: int, depths: list[int], filters: int, bottleneck: bool, image: int, classes: int) -> Made:
    model = nn.Sequential(convolution(3, filters, 7, 2), nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1))
    channels = filters
    for group, depth in enumerate(depths):
        for position in range(depth):
            block = Block(channels, filters * 2**group, 2 if group and not position else 1, bottleneck)
            model.append(block)
            channels = block.width
    model.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)])
    return model, [torch.randn(n, 3, image, image)], torch.randint(classes, (n,))


def cnn(n: int, block: str, blocks: int, filters: int, image: int, output_units: int) -> Made:
    assert block == "residual"
    return resnet(n, [blocks] * 4, filters, False, image, output_units)


def resnet50(n: int, image: int, output_units: int) -> Made:
    return resnet(n, [3, 4, 6, 3], 64, True, image, output_units)


class LanguageModel(nn.Module):
    def __init__(self, cell: str, layers: int, embedding: int, vocabulary: int) -> None:
        super().__init__()
        self.table = nn.Embedding(vocabulary, embedding)
        self.recurrent = {"lstm": nn.LSTM, "gru": nn.GRU}[cell](embedding, embedding, layers, batch_first=True)
        self.head = nn.Linear(embedding, vocabulary)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.head(self.recurrent(self.table(tokens))[0])


def rnn(n: int, cell: str, layers: int, embedding: int, length: int, vocabulary: int) -> Made:
    tokens, following = torch.randint(vocabulary, (2, n, length))
    return LanguageModel(cell, layers, embedding, vocabulary), [tokens], following


class Translator(nn.Module):
    def __init__(self, layers: int, embedding: int, length: int, vocabulary: int) -> None:
        super().__init__()
        self.table = nn.Embedding(vocabulary, embedding)
        nn.init.normal_(self.table.weight, std=embedding**-0.5)
        self.dropout = nn.Dropout(0.1)
        self.core = nn.Transformer(embedding, embedding // 64, layers, layers, 4 * embedding, 0.1, batch_first=True)
        # The Keras model drops out only what each block adds, so PyTorch is spared its other dropouts.
        for layer in (*self.core.encoder.layers, *self.core.decoder.layers):
            layer.dropout = nn.Identity()
        for part in self.core.modules():
            if isinstance(part, nn.MultiheadAttention):
                part.dropout = 0.0
        channel = torch.arange(embedding)
        angles = torch.arange(length)[:, None] / 10_000 ** (channel // 2 * 2 / embedding)
        self.positions = torch.where(channel % 2 == 1, angles.cos(), angles.sin())
        self.mask = nn.Transformer.generate_square_subsequent_mask(length)

    def embed(self, tokens: Tensor) -> Tensor:
        return self.dropout(self.table(tokens) * self.table.embedding_dim**0.5 + self.positions)

    def forward(self, source: Tensor, target: Tensor) -> Tensor:
        x = self.core(self.embed(source), self.embed(target), tgt_mask=self.mask, tgt_is_causal=True)
        return nn.functional.linear(x, self.table.weight)


def transformer(n: int, layers: int, embedding: int, length: int, vocabulary: int) -> Made:
    source, target, following = torch.randint(vocabulary, (3, n, length))
    return Translator(layers, embedding, length, vocabulary), [source, target], following


MODELS = {make.__name__: make for make in (fc, small_cnn, cnn, resnet50, rnn, transformer)}
OPTIMIZERS = {
    "sgd": lambda weights: torch.optim.SGD(weights, 0.01, momentum=0.9, nesterov=True),
    "adam": lambda weights: torch.optim.Adam(weights, 0.001),
    "rmsprop": lambda weights: torch.optim.RMSprop(weights, 0.1, alpha=0.9, eps=1.0, momentum=0.9),
}


def measure(model: str, knobs: dict[str, Any], batch_size: int, optimizer: str) -> dict[str, float]:
    torch.manual_seed(0)
    torch.set_flush_denormal(True)  # as TensorFlow and JAX do
    network, inputs, targets = MODELS[model](BATCHES * batch_size, **knobs)
    batches = itertools.cycle(zip(*(tensor.split(batch_size) for tensor in (*inputs, targets)), strict=True))
    update = OPTIMIZERS[optimizer](network.parameters())
    criterion = nn.CrossEntropyLoss(label_smoothing=0.1 if model == "transformer" else 0.0)

    def window() -> float:
        steps, start = 0, time.perf_counter()
        while time.perf_counter() - start < WINDOW_S:
            *x, y = next(batches)
            update.zero_grad()
            loss = criterion(network(*x).flatten(0, -2), y.flatten())
            loss.backward()
            update.step()
            steps += 1
        seconds = time.perf_counter() - start
        assert math.isfinite(loss.item())
        return steps * batch_size / seconds

    window(), window()
    return {
        "parameters": sum(weight.numel() for weight in network.parameters()),
        "examples_per_second": statistics.median(window() for _ in range(WINDOWS)),
    }


if __name__ == "__main__":
    print(json.dumps(measure(**json.loads(sys.argv[1]))))
