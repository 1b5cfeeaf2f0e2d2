"""Train a PyTorch encoder to match two views of each item, with a contrastive loss as printed.

The network, the optimizer and the loop are plain PyTorch. One line sends the loss through fusile.
"""

import argparse

import torch
from torch import nn

FEATURES, TEMPERATURE = 32, 0.01


def info_nce(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
    """How well each row of `a` picks out its own row of `b`, written as in the paper."""
    a, b = nn.functional.normalize(a), nn.functional.normalize(b)
    matching = torch.exp((a * b).sum(1) / TEMPERATURE)
    return -torch.log(matching / torch.exp(a @ b.T / TEMPERATURE).sum(1)).mean()


# fusile never lets the exponentials overflow, and never stores all the pairs.
loss = torch.compile(info_nce, backend="fusile")


def views(count: int) -> list[torch.Tensor]:
    """Two views of some items. Only half of the features say which item it is."""
    items = torch.randn(count, FEATURES // 2)
    return [torch.cat([items, torch.randn_like(items)], 1) for _ in range(2)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=4096)
    parser.add_argument("--steps", type=int, default=100)
    options = parser.parse_args()

    torch.manual_seed(0)
    encoder = nn.Sequential(nn.Linear(FEATURES, 128), nn.GELU(), nn.Linear(128, 16))
    optimizer = torch.optim.Adam(encoder.parameters(), 3e-3)

    a, b = map(encoder, views(options.batch))
    print(f"In PyTorch alone: {info_nce(a, b):.3f}. Through fusile: {loss(a, b):.3f}")
    for k in range(1, options.steps + 1):
        optimizer.zero_grad()
        (value := loss(*map(encoder, views(options.batch)))).backward()
        optimizer.step()
        if k in (1, options.steps) or k % 20 == 0:
            print(f"  step {k:3}/{options.steps}  loss {value:7.3f}", flush=True)


if __name__ == "__main__":
    main()
