"""A stack of pre-norm blocks on one residual stream, and inputs for it."""

import torch.nn.functional as F
from torch import nn, randn

WIDTH, ROWS = 128, 40


class Block(nn.Module):
    def __init__(self, norm):
        super().__init__()
        self.norm, self.up, self.down = norm(WIDTH), nn.Linear(WIDTH, 64), nn.Linear(64, WIDTH)
        for parameter in self.norm.parameters():
            parameter.data += randn(WIDTH) / 10

    def forward(self, x):
        return x + 0.5 * self.down(F.gelu(self.up(self.norm(x))))


def stack(norm=nn.LayerNorm, count=6):
    return nn.Sequential(*(Block(norm) for _ in range(count)), norm(WIDTH)).eval()


def spiky(count=9):
    """Each row has a peak in another channel, which only a rotation can spread."""
    return [x + 12 * F.one_hot(x.argmax(-1), WIDTH) for x in randn(count, 1, ROWS, WIDTH)]
