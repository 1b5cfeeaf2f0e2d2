"""Learn to tell many identities apart, on any number of ranks, and resume after an interruption.

python examples/data_parallel.py
mpiexec -n 2 python examples/data_parallel.py
"""

import argparse
from pathlib import Path

import fusile as fs
from fusile import Tensor, nn
from fusile import distributed as dist

BATCH, INPUTS, FEATURES, VIEWS = 256, 64, 32, 11


def observe(identities: int) -> fs.data.TensorDataset:
    """Each identity is a point, seen several times through noise and one bent lens."""
    points, lens = fs.random.randn(identities, 16), fs.random.randn(16, INPUTS) / 4
    labels = fs.arange(identities * VIEWS) % identities
    return fs.data.TensorDataset(fs.tanh(fs.random.normal(points[labels], 0.2) @ lens), labels)


class Recogniser(nn.Module):
    def __init__(self, identities: int) -> None:
        super().__init__()
        hidden = [nn.Linear(INPUTS, 128, bias=False), dist.SyncBatchNorm(128), nn.ReLU()]
        self.body = nn.Sequential(*hidden, nn.Linear(128, FEATURES))
        share = -(-BATCH // dist.size())
        self.head = dist.ShardedAngularMarginSoftmax(FEATURES, identities, 32, 0.2, max_batch=share)

    def forward(self, x: Tensor, labels: Tensor) -> Tensor:
        return self.head(self.body(x), labels)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--identities", type=int, default=5000)
    parser.add_argument("--checkpoint", type=Path, default=Path("output/recogniser.safetensors"))
    options = parser.parse_args()
    options.checkpoint.parent.mkdir(parents=True, exist_ok=True)
    fs.manual_seed(0)

    order = fs.random.Generator(1)
    loader = dist.ShardedLoader(observe(options.identities), BATCH, shuffle=True, generator=order)
    model = dist.DistributedDataParallel(Recogniser(options.identities))
    optimizer = fs.optim.Adam(model.parameters(), lr=0.01)
    state = {"model": model, "optimizer": optimizer, "loader": loader}
    try:
        finished = dist.load(state, options.checkpoint)["epoch"]
    except FileNotFoundError:
        finished = 0

    @fs.jit
    def step(x: Tensor, labels: Tensor) -> Tensor:
        optimizer.zero_grad()
        loss = model(x, labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    for epoch in range(finished + 1, options.epochs + 1):
        loss = sum(step(x, labels) for x, labels in loader) / len(loader)
        dist.save(state | {"epoch": epoch}, options.checkpoint)
        if dist.rank() == 0:
            print(f"  epoch {epoch:2}/{options.epochs}  loss {loss:7.4f}", flush=True)
    if dist.rank() == 0:
        print(f"Checkpoint: {options.checkpoint}")


if __name__ == "__main__":
    main()
