"""Times sharp from Python against Gloo, or itself without aggregators, in alternating batches.

Start it with torchrun, or with scripts/cluster.sh for links of a given rate.
"""

import argparse
import functools
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import sharp_torch
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.debugging_hooks import noop_hook
from torch.nn.parallel import DistributedDataParallel

SIZES = [8, 1 << 10, 64 << 10, 1 << 20, 25 << 20]
WORDS = 8000

Step = Callable[[], object]


def time_batch(step: Step, calls: int) -> float:
    """Seconds for each call, on the slowest rank."""
    dist.barrier()
    start = time.perf_counter()
    for _ in range(calls):
        step()
    seconds = torch.tensor((time.perf_counter() - start) / calls)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return seconds.item()


def compare(steps: dict[str, Step], options: argparse.Namespace) -> dict[str, float]:
    """Each side's median. All sides' batches last about equally long."""
    calls = {}
    for name, step in steps.items():
        time_batch(step, 2)  # DDP arranges its buckets in the second step.
        calls[name] = max(2, round(options.seconds / time_batch(step, 2)))
    times: dict[str, list[float]] = {name: [] for name in steps}
    for _ in range(options.batches):
        for name, step in steps.items():
            times[name].append(time_batch(step, calls[name]))
    return {name: statistics.median(batches) for name, batches in times.items()}


def make_transformer() -> nn.Module:
    layer = nn.TransformerEncoderLayer(320, 5, 1280, dropout=0.0, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 5, enable_nested_tensor=False)
    return nn.Sequential(nn.Embedding(WORDS, 320), encoder, nn.Linear(320, WORDS))


def make_training(group: dist.ProcessGroup, tokens: int, communicates: bool = True) -> Step:
    model = DistributedDataParallel(make_transformer(), process_group=group)
    if not communicates:
        model.register_comm_hook(None, noop_hook)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    batch = torch.randint(WORDS, (1, tokens))

    def step() -> None:
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(batch)[0], batch[0]))
        optimizer.step()

    return step


def report(case: str, seconds: dict[str, float]) -> None:
    times = ", ".join(f"{name} {value * 1e6:,.1f} us" for name, value in seconds.items())
    rival, sharp, *_ = seconds.values()
    if dist.get_rank() == 0:
        print(f"{case}: {times}; {rival / sharp:.2f} times", flush=True)


def make_groups(against: str) -> dict[str, Any]:
    """The rival's, and then sharp's."""
    if against == "gloo":
        dist.init_process_group("sharp")
        return {name: dist.new_group(backend=name) for name in ("gloo", "sharp")}
    # Under a default group of Gloo's, each of sharp's has its own endpoint, and reads the settings.
    dist.init_process_group("gloo")
    groups = {}
    for name, mode in (("unaided", "off"), ("sharp", "require")):
        os.environ["FI_SHARP_AGGREGATION"] = mode
        groups[name] = dist.new_group(backend="sharp")
    return groups


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--sizes", type=int, nargs="*", default=SIZES, help="of all_reduce, in bytes"
    )
    parser.add_argument("--tokens", type=int, nargs="*", default=[8, 32], help="in a rank's batch")
    parser.add_argument("--against", choices=["gloo", "unaided"], default="gloo")
    parser.add_argument("--batches", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=0.5, help="for each batch")
    options = parser.parse_args()

    torch.set_num_threads(1)
    sharp_torch.register()
    groups = make_groups(options.against)
    for size in options.sizes:
        tensor = torch.zeros(size // 4)
        steps: dict[str, Step] = {
            name: functools.partial(dist.all_reduce, tensor, group=group)
            for name, group in groups.items()
        }
        report(f"all_reduce of {size:,} bytes", compare(steps, options))

    megabytes = sum(each.nbytes for each in make_transformer().parameters()) / 1e6
    for tokens in options.tokens:
        steps = {name: make_training(group, tokens) for name, group in groups.items()}
        steps["no communication"] = make_training(groups["sharp"], tokens, communicates=False)
        report(f"DDP step, {megabytes:.0f} MB, {tokens} tokens", compare(steps, options))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
