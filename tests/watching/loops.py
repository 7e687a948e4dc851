"""What the cases share. Each case is a whole small training run, on the default device."""

import torch
import torch.nn.functional as F
from torch import nn


def data(rows=64):
    x = torch.randn(rows, 8)
    return x, x[:, :1].sin() + x[:, 1:2]


def classes(rows=64, count=4):
    x = torch.randn(rows, 8)
    return x, x[:, :count].argmax(1)


def mlp(outputs=1, *middle):
    return nn.Sequential(nn.Linear(8, 32), *(middle or [nn.ReLU()]), nn.Linear(32, outputs))


def fit(optimizer, loss, steps=30, after=lambda step: None):
    """A correct loop. `loss` is given the step's number, from 1."""
    for step in range(1, steps + 1):
        optimizer.zero_grad()
        loss(step).backward()
        optimizer.step()
        after(step)


def adam(*models, lr=1e-2, **options):
    return torch.optim.Adam([p for model in models for p in model.parameters()], lr, **options)


def regress(model, optimizer, steps=30, after=lambda step: None):
    x, y = data()
    fit(optimizer, lambda step: F.mse_loss(model(x), y), steps, after)
