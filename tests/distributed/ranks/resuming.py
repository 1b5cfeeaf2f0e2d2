"""Trains from the checkpoint if there is one. The last rank is killed after the given step."""

import os
import signal
import sys
import time

import fusile as fs
from fusile import distributed as dist
from fusile import nn, optim

path, fatal_step = sys.argv[1], int(sys.argv[2])
fs.manual_seed(0)
data = fs.data.TensorDataset(fs.random.randn(20, 5), fs.random.randint(0, 7, (20,)))
loader = dist.ShardedLoader(data, 6, shuffle=True, generator=fs.random.Generator(1))
body, head = dist.DistributedDataParallel(nn.Linear(5, 4)), dist.ShardedAngularMarginSoftmax(4, 7)
optimizer = optim.Adam([*body.parameters(), *head.parameters()], lr=0.05)
schedule = optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
state = {"body": body, "head": head, "optimizer": optimizer, "schedule": schedule, "loader": loader}
try:
    step = dist.load(state, path)["step"]
except FileNotFoundError:
    step = 0

while step < 8:
    for x, labels in loader:
        optimizer.zero_grad()
        loss = head(body(x), labels)
        loss.backward()
        optimizer.step()
        schedule.step()
        step += 1
        if dist.rank() == 0:
            print("loss", step, float(loss), flush=True)
        dist.save(state | {"step": step}, path)
        if step == fatal_step and dist.rank() == dist.size() - 1:
            print("killed", time.time(), flush=True)
            time.sleep(0.2)  # for the launcher to pass that on
            os.kill(os.getpid(), signal.SIGKILL)
