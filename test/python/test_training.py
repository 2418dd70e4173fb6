"""Models train on sharp to the parameters that they reach on Gloo."""

import pytest
import torch
import torch.distributed as dist
from ranks import announce, await_event, run
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint


def make_model(seed=0, is_sparse=False):
    torch.manual_seed(seed)
    layers = [nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32), nn.LayerNorm(32), nn.Linear(32, 11)]
    return nn.Sequential(nn.Embedding(11, 32, sparse=is_sparse), *layers)


def train(model, seed, steps=4, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1)
    generator = torch.Generator().manual_seed(seed)
    for _ in range(steps):
        tokens = torch.randint(11, (8,), generator=generator)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(tokens), (tokens + 1) % 11).backward()
        optimizer.step()
    return model


def ddp(rank, is_sparse=False, **options):
    # The ranks start from different parameters, and have several buckets.
    return DistributedDataParallel(make_model(rank, is_sparse), bucket_cap_mb=0.004, **options)


def plain_ddp(rank, _size):
    return train(ddp(rank), rank)


def ddp_with_options(rank, _size):
    model = ddp(rank, is_sparse=True, find_unused_parameters=True, gradient_as_bucket_view=True)
    return train(model, rank)


def ddp_with_uneven_inputs(rank, _size):
    with (model := ddp(rank)).join():
        return train(model, rank, steps=2 + rank)


def ddp_with_a_hook_and_zero(rank, _size):
    model = ddp(rank, static_graph=True)
    model.register_comm_hook(None, default_hooks.allreduce_hook)
    return train(
        model, rank, 4, ZeroRedundancyOptimizer(model.parameters(), torch.optim.SGD, lr=0.1)
    )


class Checkpointed(nn.Sequential):
    """The last gradients become ready in a nested backward pass."""

    def forward(self, tokens):
        anchor = torch.zeros(1, requires_grad=True)
        return self[1](checkpoint(lambda zero: self[0](tokens) + zero, anchor, use_reentrant=True))


def ddp_with_a_nested_pass(rank, _size):
    layers = make_model(rank)
    model = Checkpointed(layers[:2], layers[2:])
    return train(DistributedDataParallel(model, bucket_cap_mb=0.004), rank)


def shard(model, mesh):
    for module in (model[1], model[3], model):
        fully_shard(module, mesh=mesh)
    return model


def split(model, mesh):
    return parallelize_module(model, mesh, {"1": ColwiseParallel(), "3": RowwiseParallel()})


def fsdp(rank, size):
    return train(shard(make_model(), init_device_mesh("cpu", (size,))), rank)


def tensor_parallel(_rank, size):
    return train(split(make_model(), init_device_mesh("cpu", (size,))), 0)


def both(rank, _size):
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    return train(shard(split(make_model(), mesh["tensor"]), mesh["data"]), rank // 2)


def parameters_after(rank, size, training):
    parameters = training(rank, size).parameters()
    whole = [each.full_tensor() if isinstance(each, DTensor) else each for each in parameters]
    dist.barrier()
    return torch.cat([each.detach().flatten() for each in whole])


@pytest.mark.parametrize(
    ("training", "size"),
    [
        (plain_ddp, 3),
        (ddp_with_options, 3),
        (ddp_with_uneven_inputs, 3),
        (ddp_with_a_hook_and_zero, 3),
        (ddp_with_a_nested_pass, 2),
        (fsdp, 3),
        (tensor_parallel, 2),
        (both, 4),
    ],
)
def test_parameters_are_gloos(training, size):
    ours = run(size, parameters_after, training, hosts=1 if training is plain_ddp else 2)
    if training in (fsdp, both) and torch.__version__ < "2.10":
        # Gloo's reduce-scatter of torch 2.7 gives the sum for an average. DDP does the same steps.
        training, size = plain_ddp, 2 if training is both else size
    theirs = run(size, parameters_after, training, backend="gloo")
    assert all(each.equal(ours[0]) for each in ours)
    torch.testing.assert_close(ours[0], theirs[0])
    initial = torch.cat([each.detach().flatten() for each in make_model().parameters()])
    assert (ours[0] - initial).abs().max() > 0.01


def power_sgd(rank, _size):
    model = ddp(rank)
    state = powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2, min_compression_rate=0.5)
    model.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
    return train(model, rank, steps=12)


def test_a_hook_that_chains_collectives_keeps_their_order():
    first, second = (run(3, parameters_after, power_sgd) for _ in range(2))
    assert all(each.equal(first[0]) for each in first + second)


def chained_buckets(rank, _size):
    def hook(_state, bucket):
        def again(future):
            dist.all_reduce(future.value())
            return future.value()

        return default_hooks.allreduce_hook(None, bucket).then(again)

    # The buckets have equal sizes, so the provider could not tell one from another.
    layers = nn.Sequential(*(nn.Linear(64, 64, bias=False) for _ in range(8)))
    model = DistributedDataParallel(layers, bucket_cap_mb=0.01)
    model.register_comm_hook(None, hook)
    gradients = []
    for _ in range(30):
        model.zero_grad()
        model(torch.full((64,), rank + 1.0)).sum().backward()
        gradients.append(torch.cat([each.grad.flatten() for each in layers.parameters()]))
    return torch.stack(gradients).unique(dim=0)


def test_a_hook_of_the_users_own_keeps_their_order_too():
    first, second = run(2, chained_buckets)
    assert len(first) == 1
    assert first.equal(second)


def backward_ahead(rank, _size, hook):
    model = ddp(rank)
    if hook:
        model.register_comm_hook(None, hook)
    train(model, rank, steps=2)  # DDP cuts its buckets in the second step.
    loss = model(torch.arange(8)).sum()
    # Rank 0 reaches its last gradient before rank 1 has begun.
    model.module[0].weight.register_hook(lambda _: announce("last gradient"))
    if rank == 1:
        await_event("last gradient")
    loss.backward()
    return model.module[0].weight.grad


@pytest.mark.parametrize(("hosts", "hook"), [(1, None), (2, default_hooks.fp16_compress_hook)])
def test_the_backward_pass_goes_on_while_a_bucket_waits(hosts, hook):
    first, second = run(2, backward_ahead, hook, hosts=hosts)
    assert first.any()
    assert first.equal(second)
