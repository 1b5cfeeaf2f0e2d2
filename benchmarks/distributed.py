"""Data parallelism beside PyTorch's on gloo, and the memory of the class-sharded softmax.

python -m benchmarks.distributed speed     one rank against two, with one thread each
python -m benchmarks.distributed memory    1,000,000 classes on 1, 2 and 4 ranks
"""

import argparse
import os
import resource
import shutil
import socket
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import numpy as np

ONE_THREAD = {"FUSILE_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
WARM_UP_STEPS = 5
CLASSES, FEATURES, HEAD_BATCH = 1_000_000, 128, 64


def mlp(nn):
    layers = nn.Linear(784, 1024), nn.ReLU(), nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 10)
    return nn.Sequential(*layers)


def convnet(nn):
    def block(inputs, outputs):
        return nn.Conv2d(inputs, outputs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)

    return nn.Sequential(*block(3, 32), *block(32, 64), nn.Flatten(), nn.Linear(4096, 10))


WORKLOADS = {"mlp": (mlp, (512, 784)), "convnet": (convnet, (128, 3, 32, 32))}  # whole batches


def join_fusile(folder):
    import fusile as fs

    dist = fs.distributed
    return fs, dist.DistributedDataParallel, dist.rank(), dist.size()


def join_torch(folder):
    """`mpiexec` only starts its processes."""
    import torch

    rank, size = (int(os.environ[name]) for name in ("PMI_RANK", "PMI_SIZE"))
    if size == 1:
        return torch, lambda model: model, rank, size
    os.environ["GLOO_SOCKET_IFNAME"] = next(x for _, x in socket.if_nameindex() if x[:2] == "lo")
    store = Path(folder, "store").as_uri()
    torch.distributed.init_process_group("gloo", store, rank=rank, world_size=size)
    return torch, torch.nn.parallel.DistributedDataParallel, rank, size


CONTESTANTS = {"fusile jit": join_fusile, "fusile": join_fusile, "torch": join_torch}


def time_steps(contestant, workload, steps, folder):
    """Prints the median step in seconds, and how far the loss on the whole batch fell."""
    library, parallel, rank, size = CONTESTANTS[contestant](folder)
    (build, shape), random = WORKLOADS[workload], np.random.default_rng(0)
    plain, cross_entropy = build(library.nn), library.nn.functional.cross_entropy
    weights = {
        name: library.asarray(random.normal(0, 0.03, tuple(x.shape)).astype("float32"))
        for name, x in plain.state_dict().items()
    }
    plain.load_state_dict(weights)
    model, optimizer = parallel(plain), library.optim.SGD(plain.parameters(), 0.01, momentum=0.9)
    whole = random.standard_normal(shape, "float32"), random.integers(0, 10, shape[0])
    own = [library.asarray(np.array_split(x, size)[rank]) for x in whole]

    def step(x, labels):
        optimizer.zero_grad()
        loss = cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    def whole_loss():
        x, labels = map(library.asarray, whole)
        return float(cross_entropy(plain(x), labels).detach())

    step, times, first = library.jit(step) if "jit" in contestant else step, [], whole_loss()
    for _ in range(WARM_UP_STEPS):
        step(*own)
    fall = first - whole_loss()
    for _ in range(int(steps)):
        start = time.perf_counter()
        float(step(*own))
        times.append(time.perf_counter() - start)
    if rank == 0:
        print(statistics.median(times), fall)
    if contestant == "torch" and size > 1:
        library.distributed.destroy_process_group()


def measure_head():
    """Prints the largest peak of resident memory among the ranks, and the last loss."""
    import fusile as fs

    dist = fs.distributed
    fs.manual_seed(0)
    head = dist.ShardedAngularMarginSoftmax(FEATURES, CLASSES)
    optimizer = fs.optim.SGD(head.parameters(), lr=0.1, momentum=0.9)
    whole = fs.random.randn(HEAD_BATCH, FEATURES), fs.random.randint(0, CLASSES, (HEAD_BATCH,))
    x, labels = (fs.array_split(x, dist.size())[dist.rank()].copy() for x in whole)

    @fs.jit
    def step(x, labels):
        optimizer.zero_grad()
        loss = head(x, labels)
        loss.backward()
        optimizer.step()
        return loss.detach()

    losses = [float(step(x.requires_grad_(), labels)) for _ in range(3)]
    unit = 1 if sys.platform == "darwin" else 1024
    peak = dist.all_reduce(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit, "max")
    if dist.rank() == 0:
        print(int(peak) / 1e6, losses[-1])


def launch(ranks, function, *arguments):
    mpiexec = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or "mpiexec"
    code = f"import sys, benchmarks.distributed as b; b.{function.__name__}(*sys.argv[1:])"
    command = [mpiexec, "-n", str(ranks), sys.executable, "-c", code, *map(str, arguments)]
    root = Path(__file__).parents[1]
    return map(
        float, subprocess.check_output(command, cwd=root, env=os.environ | ONE_THREAD).split()
    )


def speed(steps):
    print(f"{'':20}{'1 rank':>11}{'2 ranks':>11}{'speed-up':>10}")
    for workload in WORKLOADS:
        falls = []
        for contestant in CONTESTANTS:
            with tempfile.TemporaryDirectory() as folder:
                runs = [launch(n, time_steps, contestant, workload, steps, folder) for n in (1, 2)]
            (one, two), fallen = zip(*runs)
            falls += fallen
            times = f"{one * 1e3:8.1f} ms{two * 1e3:8.1f} ms"
            print(f"{workload:9}{contestant:11}{times}{one / two:9.2f}×", flush=True)
        if not np.allclose(falls, falls[0], rtol=0.01):
            sys.exit(f"the contestants did not train alike: their losses fell by {falls}")


def memory():
    print(f"{CLASSES:,} classes of {FEATURES} features, a batch of {HEAD_BATCH}, SGD with momentum")
    for ranks in (1, 2, 4):
        megabytes, loss = launch(ranks, measure_head)
        print(f"{ranks} ranks: at most {megabytes:5.0f} MB each, loss {loss:.4f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", nargs="?", choices=["speed", "memory"], help="by default, both")
    parser.add_argument("--steps", type=int, default=60, help="that are timed")
    options = parser.parse_args()
    if options.what != "memory":
        speed(options.steps)
    if options.what != "speed":
        memory()
