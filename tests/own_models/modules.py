"""PyTorch models as users write them."""

import os
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def mlp():
    return nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 4))


def cnn():
    return nn.Sequential(nn.Conv2d(4, 8, 3, groups=2), nn.BatchNorm2d(8), nn.Flatten(), nn.LazyLinear(3))


def with_everything():
    model, loader = mlp(), DataLoader(TensorDataset(torch.rand(9, 8), torch.rand(9, 4)), 3)
    return model, loader, nn.HuberLoss(), torch.optim.SGD(model[2].parameters(), 0.1)


class Gpt(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head, self.spare = nn.Embedding(50, 16), nn.Linear(16, 50), nn.Linear(2, 2)
        self.blocks = nn.ModuleList(nn.TransformerEncoderLayer(16, 2, 32, 0.0, batch_first=True) for _ in range(2))

    def forward(self, ids, targets=None):
        x = self.table(ids)
        for block in self.blocks:
            x = block(x)
        if targets is None:
            return self.head(x[:, -1]), None
        scores = self.head(x)
        return scores, nn.functional.cross_entropy(scores.flatten(0, 1), targets.flatten())


def gpt():
    return Gpt(), tuple(torch.randint(50, (2, 3, 10)))


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.boxes = nn.Conv2d(3, 4, 1)

    def forward(self, images, targets=None):
        found = [self.boxes(image).mean((1, 2)) for image in images]
        return {"box": sum((box - target["boxes"]).abs().mean() for box, target in zip(found, targets, strict=True))}


def detector():
    images = [torch.rand(3, 4, 5), torch.rand(3, 6, 2)]
    return Detector(), (images, [{"boxes": torch.rand(n, 4)} for n in (1, 3)])


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.lstm, self.head = nn.Embedding(20, 4), nn.LSTM(4, 6, batch_first=True), nn.Linear(6, 5)

    def forward(self, words):
        return self.head(self.lstm(self.table(words))[0])


def tagger_with_dict():
    return Tagger(), {"words": torch.randint(20, (2, 7)), "labels": torch.randint(5, (2, 7))}


def in_bfloat16():
    return mlp().bfloat16()


def faulty():
    """In its seventh step, the second rank hangs or dies, as FAULT says."""
    model, steps = mlp(), iter(range(10**9))

    def fault(*_):
        if next(steps) == 6 and torch.distributed.is_initialized() and torch.distributed.get_rank() == 1:
            time.sleep(600) if os.environ["FAULT"] == "hang" else os.kill(os.getpid(), 9)

    model.register_forward_hook(fault)
    return model
