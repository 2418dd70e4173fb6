"""Every collective, against the result that each rank works out for itself, and against Gloo's."""

import functools
import json
import warnings

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from ranks import run, sharp_trace
from torch.distributed import ReduceOp

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
COMPLEX = [torch.complex64, torch.complex128]
# torch has no arithmetic on these.
STORAGE_ONLY = [torch.uint16, torch.uint32, torch.uint64, torch.float8_e4m3fn, torch.float8_e5m2]
DTYPES = [*FLOATS, *INTEGERS, *COMPLEX, torch.bool, *STORAGE_ONLY, torch.float8_e4m3fnuz]

COMBINE = {
    "SUM": torch.add,
    "AVG": torch.add,
    "PRODUCT": torch.mul,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}


def values(seed, dtype, rows, largest=3):
    """Small whole numbers, so that no order of operations rounds."""
    generator = torch.Generator().manual_seed(seed)
    drawn = torch.randint(0, largest + 1, (2, rows, 3), generator=generator).float()
    return (torch.complex(*drawn) if dtype.is_complex else drawn[0]).to(dtype)


def contiguous(tensor):
    return tensor.clone()


def transposed(tensor):
    return torch.empty(tensor.shape[::-1], dtype=tensor.dtype).t().copy_(tensor)


def with_gaps(tensor):
    return torch.empty((*tensor.shape, 2), dtype=tensor.dtype)[..., 1].copy_(tensor)


def assert_same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    assert actual.tolist() == expected.tolist()


def move_data(rank, size, dtype, rows, lay_out):
    def part(sender, receiver=0, count=rows):
        return values(sender * size + receiver, dtype, count)

    def blank(count=rows):
        return lay_out(values(99, dtype, count))

    everybody = range(size)
    root = rows % size
    tensor = lay_out(part(rank))
    dist.broadcast(tensor, root)
    assert_same(tensor, part(root))

    gathered = torch.cat([part(each) for each in everybody])
    outputs = [blank() for _ in everybody]
    dist.all_gather(outputs, lay_out(part(rank)))
    assert_same(torch.cat(outputs), gathered)
    output = blank(rows * size)
    dist.all_gather_into_tensor(output, lay_out(part(rank)))
    assert_same(output, gathered)
    outputs = [blank(rows + each) for each in everybody]
    dist.all_gather(outputs, lay_out(part(rank, count=rows + rank)))
    assert_same(torch.cat(outputs), torch.cat([part(each, 0, rows + each) for each in everybody]))

    outputs = [blank() for _ in everybody] if rank == root else None
    dist.gather(lay_out(part(rank)), outputs, root)
    if outputs:
        assert_same(torch.cat(outputs), gathered)
    output = blank()
    inputs = [lay_out(part(root, each)) for each in everybody] if rank == root else None
    dist.scatter(output, inputs, root)
    assert_same(output, part(root, rank))

    output = blank(rows * size)
    dist.all_to_all_single(output, lay_out(torch.cat([part(rank, each) for each in everybody])))
    assert_same(output, torch.cat([part(each, rank) for each in everybody]))

    # Some parts are empty.
    sent = [rows * ((rank + 2 * each) % 3) for each in everybody]
    received = [rows * ((each + 2 * rank) % 3) for each in everybody]
    inputs = [lay_out(part(rank, each, sent[each])) for each in everybody]
    expected = torch.cat([part(each, rank, received[each]) for each in everybody])
    output = blank(sum(received))
    dist.all_to_all_single(output, lay_out(torch.cat(inputs)), received, sent)
    assert_same(output, expected)
    outputs = [blank(count) for count in received]
    dist.all_to_all(outputs, inputs)
    assert_same(torch.cat(outputs), expected)


def ops_of(dtype):
    if dtype.is_complex:
        return ["SUM", "AVG"]
    if dtype.is_floating_point:
        return ["SUM", "AVG", "PRODUCT", "MIN", "MAX"]
    return [op for op in COMBINE if op != "AVG" or dtype in INTEGERS]


def reduce_data(rank, size, dtype, name, rows, lay_out):
    op = getattr(ReduceOp, name)
    wide = dtype
    if dtype in STORAGE_ONLY:
        wide = torch.float32 if dtype.is_floating_point else torch.int64
    uneven = [rows + each for each in range(size)]
    # Sums of the 8-bit floats are exact only up to 8.
    largest = 2 if dtype in STORAGE_ONLY else 3
    inputs = [values(each, dtype, sum(uneven), largest) for each in range(size)]
    expected = functools.reduce(COMBINE[name], [each.to(wide) for each in inputs])
    if name == "AVG" and dtype.is_complex:
        expected = torch.view_as_complex(torch.view_as_real(expected) / size)
    elif name == "AVG":
        expected = expected / size if dtype.is_floating_point else expected // size
    own, expected = inputs[rank], expected.to(dtype)

    tensor = lay_out(own)
    dist.all_reduce(tensor, op)
    assert_same(tensor, expected)
    tensor = lay_out(own)
    dist.reduce(tensor, size - 1, op)
    assert_same(tensor, expected if rank == size - 1 else own)
    tensors = [lay_out(part) for part in own.split(uneven)]
    dist.all_reduce_coalesced(tensors, op)
    assert_same(torch.cat(tensors), expected)

    output, flat = lay_out(own[:rows]), lay_out(own[: rows * size])
    dist.reduce_scatter_tensor(output, flat, op)
    assert_same(output, expected[rank * rows :][:rows])
    assert_same(flat, own[: rows * size])
    for split in ([rows] * size, uneven):
        output = lay_out(own[: split[rank]])
        dist.reduce_scatter(output, [lay_out(x) for x in own[: sum(split)].split(split)], op)
        assert_same(output, expected[: sum(split)].split(split)[rank])


def all_dtypes(rank, size):
    warnings.simplefilter("ignore", FutureWarning)
    # The ranks differ in their layouts.
    layouts = [contiguous, transposed, with_gaps] * 2
    for turn in range(2):
        for dtype in DTYPES:
            move_data(rank, size, dtype, 5, layouts[rank + turn])
            for name in ops_of(dtype) if dtype != torch.float8_e4m3fnuz else []:
                reduce_data(rank, size, dtype, name, 5, layouts[rank + turn])
        for rows in (0, 1, 30011):
            move_data(rank, size, torch.float32, rows, layouts[rank + turn])
            reduce_data(rank, size, torch.bfloat16, "AVG", rows, layouts[rank + turn])
    dist.barrier()


@pytest.mark.parametrize(
    ("size", "hosts", "lanes"), [(1, 1, set()), (3, 1, {"shm"}), (3, 2, {"shm", "peer"})]
)
def test_all_dtypes_ops_and_layouts(size, hosts, lanes, tmp_path):
    run(size, all_dtypes, hosts=hosts, FI_SHARP_TRACE=str(tmp_path))
    summary = json.loads(sharp_trace("summary", tmp_path, "--json"))
    assert set(summary["lanes"]) - {"self"} == lanes
    assert {"allreduce", "allgather", "alltoallv", "reduce_scatter"} <= set(summary["collectives"])


def test_all_dtypes_ops_and_layouts_untraced():
    run(3, all_dtypes)


def like_gloo(rank, size):
    gloo = dist.new_group(backend="gloo")
    for dtype in [*FLOATS, torch.int8, torch.uint8, torch.int32, torch.int64, torch.bool]:
        for name in filter("AVG".__ne__, ops_of(dtype)):  # Older releases of Gloo lack it.
            ours, theirs = values(rank, dtype, 40), values(rank, dtype, 40)
            dist.all_reduce(ours, getattr(ReduceOp, name))
            dist.all_reduce(theirs, getattr(ReduceOp, name), gloo)
            assert_same(ours, theirs.to(torch.uint8).bool() if dtype is torch.bool else theirs)

    def sparse():
        rows = torch.tensor([[rank, 7, 7, 2 * rank][: 2 * rank]], dtype=torch.int64)
        entries = values(rank, torch.float32, rows.shape[1])
        return torch.sparse_coo_tensor(rows, entries, (9, 3), check_invariants=True)

    ours, theirs = sparse(), sparse()
    dist.all_reduce(ours)
    dist.all_reduce(theirs, group=gloo)
    assert ours.is_sparse
    assert ours.to_dense().any()
    assert_same(ours.to_dense(), theirs.to_dense())


def test_reductions_are_gloos():
    run(3, like_gloo)


def unusual_tensors(rank, size):
    whole = torch.zeros(size, 5000)
    whole[rank] = rank + 1
    dist.all_gather_into_tensor(whole, whole[rank : rank + 1])
    assert whole[:, -1].tolist() == [1, 2, 3]
    # Every rank's input is the first section, and not its own.
    whole[0] = rank + 4
    dist.all_gather_into_tensor(whole, whole[:1])
    assert whole[:, 0].tolist() == [4, 5, 6]
    dist.reduce_scatter_tensor(whole[:1], whole)
    assert whole[:, 0].tolist() == [3 * (4 + rank), 5, 6]
    whole = torch.arange(size) + 10 * rank
    dist.all_to_all_single(whole, whole)
    assert whole.tolist() == [rank, rank + 10, rank + 20]

    scalar = torch.tensor(rank + 1.0, requires_grad=True)
    square = scalar * scalar
    dist.all_reduce(scalar, ReduceOp.AVG)
    assert scalar.item() == 2
    square.backward()  # Its version has not changed.

    with torch.inference_mode():
        strided = torch.ones(4, 2).t()
        future = dist.all_reduce(strided, async_op=True).get_future()
    assert future.wait()[0].sum() == 8 * size

    conjugate, output = torch.full((size,), 1 + 2j).conj(), torch.zeros(1, dtype=torch.complex64)
    dist.reduce_scatter_tensor(output, conjugate)
    assert output.item() == 3 - 6j
    halves = torch.view_as_complex(torch.ones(size, 2, dtype=torch.float16))
    dist.reduce_scatter_tensor(halves[:1], halves)
    assert torch.view_as_real(halves)[0].tolist() == [3, 3]

    pending = functional.all_reduce(torch.ones(6), "sum", dist.group.WORLD)
    dist.all_reduce(pending)
    assert pending.tolist() == [9] * 6


def test_overlapping_lazy_and_wrapped_tensors():
    run(3, unusual_tensors)


def further_forms(rank, size):
    world = dist.group.WORLD
    assert (dist.get_backend(), world.name()) == ("sharp", "sharp")
    objects = [None] * size
    dist.all_gather_object(objects, "x" * rank)
    assert objects == ["", "x", "xx"]
    objects = [{"from": rank}, rank]
    dist.broadcast_object_list(objects, 2)
    assert objects == [{"from": 2}, 2]
    objects = [None] * size if rank == 1 else None
    dist.gather_object([rank] * rank, objects, 1)
    assert objects in (None, [[], [1], [2, 2]])
    objects = [None]
    dist.scatter_object_list(objects, ["a", "bb", "ccc"] if rank == 0 else None, 0)
    assert objects == ["abc"[rank] * (rank + 1)]

    mixed = [torch.ones(2), torch.ones(3, dtype=torch.int64), torch.full((1,), 2.0)]
    sums = functional.all_reduce_coalesced(mixed, "sum", world)
    assert [each.tolist() for each in sums] == [[3, 3], [3, 3, 3], [6]]
    gathered = functional.all_gather_into_tensor_coalesced([mixed[0] * rank, mixed[2]], world)
    assert [each.tolist() for each in gathered] == [[0, 0, 1, 1, 2, 2], [2, 2, 2]]
    parts = functional.reduce_scatter_tensor_coalesced(
        [torch.arange(3.0)] * 2, "avg", [0, 0], world
    )
    assert [each.tolist() for each in parts] == [[rank], [rank]]
    outputs = [[torch.zeros(2), torch.zeros(1)] for _ in range(size)]
    with pytest.warns(FutureWarning):
        dist.all_gather_coalesced(outputs, [mixed[0] * rank, mixed[2] + rank])
    assert [torch.cat(each).tolist() for each in outputs] == [[0, 0, 2], [1, 1, 3], [2, 2, 4]]

    tensor = torch.tensor([rank + 1])
    world.allreduce(tensor, ReduceOp.MAX).wait()
    world.allreduce(tensor, op=ReduceOp.MIN).wait()
    world.broadcast(tensor, root=1).wait()
    world.allreduce([tensor]).wait()
    assert tensor.item() == 9
    world.barrier().wait()


def test_objects_and_coalesced_forms():
    run(3, further_forms)


def subgroups(rank, _size):
    made = [
        (ranks, dist.new_group(ranks, backend="sharp")) for ranks in ([1, 3], [0, 1, 2], [1, 3])
    ]
    made.append(([2], dist.new_group([2], backend="sharp")))
    for ranks, group in made:
        if rank in ranks:
            tensor = torch.tensor([rank])
            dist.all_reduce(tensor, group=group)
            assert tensor.item() == sum(ranks)
            tensor.fill_(rank)
            dist.broadcast(tensor, ranks[-1], group)
            assert tensor.item() == ranks[-1]
            dist.destroy_process_group(group)
    # These have the same name each time.
    for _ in range(2 if dist.get_backend() == "sharp" and rank >= 2 else 0):
        group = dist.new_group([2, 3], use_local_synchronization=True)
        dist.barrier(group)
        dist.destroy_process_group(group)
    dist.barrier()


@pytest.mark.parametrize(("world", "joins"), [("sharp", 4), ("gloo", 8)])
def test_subgroups(world, joins, tmp_path):
    run(4, subgroups, backend=world, FI_SHARP_TRACE=str(tmp_path))
    summary = json.loads(sharp_trace("summary", tmp_path, "--json", "--run", "all"))
    assert summary["joins"]["count"] == joins
    assert [each["rank"] for each in summary["ranks"]] == [0, 1, 2, 3]


def bad_input(_rank, size):
    def refused(error, words, function, *arguments):
        with pytest.raises(error, match=words):
            function(*arguments)

    one, many = torch.ones(2), torch.ones(2 * size)
    refused(ValueError, "on meta.*only CPU", dist.all_reduce, torch.ones(2, device="meta"))
    refused(ValueError, "on meta", dist.all_gather, [one, torch.ones(2, device="meta")], one)
    refused(ValueError, "dense", dist.broadcast, one.to_sparse(), 0)
    refused(TypeError, "float32 with ReduceOp.BAND", dist.all_reduce, one, ReduceOp.BAND)
    refused(TypeError, "bool with ReduceOp.AVG", dist.all_reduce, one.bool(), ReduceOp.AVG)
    refused(
        TypeError, "uint32 with ReduceOp.AVG", dist.all_reduce, one.to(torch.uint32), ReduceOp.AVG
    )
    refused(TypeError, "only with ReduceOp.SUM", dist.all_reduce, one.to_sparse(), ReduceOp.MAX)
    refused(ValueError, "no rank 2", dist.group.WORLD.broadcast, one, 2)
    refused(
        ValueError,
        "has 2 elements, and should have 2 for each",
        dist.all_gather_into_tensor,
        one,
        one,
    )
    refused(ValueError, "has 1 tensors", dist.all_gather, [many], one)
    refused(ValueError, "has 3 tensors", dist.all_gather, [one] * 3, one)
    refused(ValueError, "entry in the list has 4", dist.all_gather, [many] * size, one)
    refused(ValueError, "differ in dtype", dist.reduce_scatter_tensor, one.int(), many)
    refused(ValueError, "3 rows among 2 ranks equally", dist.all_to_all_single, many, many[:3])
    refused(ValueError, r"as \[1, 1\]", dist.all_to_all_single, many, many, [1, 1], [1, 1])
    refused(RuntimeError, "itself", dist.group.WORLD.send, [one], dist.get_rank(), 0)
    refused(RuntimeError, "no rank 5", dist.group.WORLD.recv, [one], 5, 0)
    refused(RuntimeError, "cannot store the result", dist.all_reduce, torch.ones(1).expand(3))
    dist.all_reduce(one)
    assert one.tolist() == [2, 2]


def test_bad_input_is_refused_and_leaves_the_group_usable():
    run(2, bad_input)
