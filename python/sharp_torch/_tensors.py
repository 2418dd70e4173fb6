"""Tensors as the provider's buffers, and torch's dtypes and ops as its own."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.distributed import ReduceOp

Finish = Callable[[], None] | None

# fi_datatype, with the narrow floats of docs/fi_sharp.md.
_BYTE = 1
_DATATYPES = {
    torch.int8: 0,
    torch.uint8: _BYTE,
    torch.bool: _BYTE,
    torch.int16: 2,
    torch.uint16: 3,
    torch.int32: 4,
    torch.uint32: 5,
    torch.int64: 6,
    torch.uint64: 7,
    torch.float32: 8,
    torch.float64: 9,
    torch.complex64: 10,
    torch.complex128: 11,
    torch.float16: 16,
    torch.bfloat16: 17,
    torch.float8_e4m3fn: 18,
    torch.float8_e5m2: 19,
}

# fi_op, by the name of torch's.
_SUMS = {"SUM": 2, "AVG": 2}
_FLOAT_OPS = _SUMS | {"PRODUCT": 3, "MIN": 0, "MAX": 1}
_INTEGER_OPS = _FLOAT_OPS | {"BOR": 6, "BAND": 7, "BXOR": 9}
_BOOL_OPS = {"SUM": 4, "MAX": 4, "BOR": 4, "PRODUCT": 5, "MIN": 5, "BAND": 5, "BXOR": 8}


def _ops_of(dtype: torch.dtype) -> dict[str, int]:
    if dtype.is_complex:
        return _SUMS
    if dtype in (torch.uint16, torch.uint32, torch.uint64):  # torch cannot divide them.
        return {name: op for name, op in _INTEGER_OPS.items() if name != "AVG"}
    if dtype.is_floating_point:
        return _FLOAT_OPS
    return _BOOL_OPS if dtype is torch.bool else _INTEGER_OPS


_OP_NAMES = {op.value: name for name, op in ReduceOp.RedOpType.__members__.items()}
# The datatype, how many of it make an element, the op, and whether to divide the sum.
_REDUCTIONS = {
    (dtype, number): (datatype, 1, _ops_of(dtype)[name], name == "AVG")
    for dtype, datatype in _DATATYPES.items()
    for number, name in _OP_NAMES.items()
    if name in _ops_of(dtype)
} | {
    (torch.complex32, number): (_DATATYPES[torch.float16], 2, _SUMS[name], name == "AVG")
    for number, name in _OP_NAMES.items()
    if name in _SUMS
}


def reduction(dtype: torch.dtype, options: Any) -> tuple[int, int, int, bool]:
    """A row of _REDUCTIONS. As in torch, `options` may also be an op, or None for a sum."""
    op = ReduceOp.SUM if options is None else getattr(options, "reduceOp", options)
    number = getattr(op, "op", op).value
    try:
        return _REDUCTIONS[dtype, number]
    except KeyError:
        raise TypeError(f"sharp: cannot reduce {dtype} with ReduceOp.{_OP_NAMES[number]}") from None


def datatype(dtype: torch.dtype) -> tuple[int, int]:
    """For data that is only moved: the datatype, and how many of it make an element."""
    return (_DATATYPES[dtype], 1) if dtype in _DATATYPES else (_BYTE, dtype.itemsize)


def is_buffer(tensor: Tensor) -> bool:
    """Whether the tensor's values lie in order at its data_ptr(). Raises if it cannot be used."""
    if not tensor.is_cpu:
        raise ValueError(
            f"sharp: a tensor is on {tensor.device}, and this backend takes only CPU tensors; move "
            "it with .cpu(), or give it a group of another backend with new_group(backend=...)"
        )
    if tensor.layout is not torch.strided:
        raise ValueError(f"sharp: this call takes dense tensors, and one has {tensor.layout}")
    if not tensor.is_contiguous() or tensor.is_conj() or tensor.is_neg():
        return False
    # A subclass that wraps other tensors, as the results of functional collectives do, has no data.
    return type(tensor) is Tensor or type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__


def _empty(like: Tensor, count: int) -> Tensor:
    return torch.empty(count, dtype=like.dtype, device="cpu")


def _sections(flat: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
    parts = flat.split_with_sizes([tensor.numel() for tensor in tensors])
    return [part.view(tensor.shape) for part, tensor in zip(parts, tensors, strict=True)]


def _check_list(tensors: Sequence[Tensor]) -> int:
    """Returns the number of elements in all."""
    for tensor in tensors:
        is_buffer(tensor)
        check_dtypes(tensors[0], tensor)
    return sum(tensor.numel() for tensor in tensors)


def check_dtypes(first: Tensor, second: Tensor) -> None:
    if first.dtype != second.dtype:
        raise ValueError(f"sharp: the tensors differ in dtype, {first.dtype} and {second.dtype}")


def packed(tensors: Sequence[Tensor]) -> Tensor:
    """A new buffer with the tensors' values, one after the other."""
    flat = _empty(tensors[0], _check_list(tensors))
    for section, tensor in zip(_sections(flat, tensors), tensors, strict=True):
        section.copy_(tensor.detach())
    return flat


def _divide(buffer: Tensor, divisor: int) -> None:
    if buffer.is_complex():
        torch.view_as_real(buffer).div_(divisor)
    elif buffer.is_floating_point():
        # torch has no arithmetic on 8-bit floats.
        buffer.div_(divisor) if buffer.itemsize > 1 else buffer.copy_(buffer.float() / divisor)
    else:
        buffer.div_(divisor, rounding_mode="trunc")


def _finisher(buffer: Tensor, targets: Sequence[Tensor], divisor: int) -> Finish:
    """What divides the buffer, and then copies it to the targets, if either is needed."""
    if not targets and divisor == 1:
        return None

    # It may run in any thread. Like the provider, it leaves autograd's versions as they are.
    def finish() -> None:
        with torch.inference_mode():
            if divisor > 1:
                _divide(buffer.data, divisor)
            if targets:
                for section, target in zip(_sections(buffer, targets), targets, strict=True):
                    target.data.copy_(section)

    return finish


def in_turn(*steps: Finish) -> Finish:
    def finish() -> None:
        for step in filter(None, steps):
            step()

    return finish


def for_reading(tensors: Sequence[Tensor], output: Tensor | None = None) -> Tensor:
    """A buffer with the tensors' values that does not overlap `output`."""
    first = tensors[0]
    if len(tensors) > 1 or not is_buffer(first):
        return packed(tensors)
    if output is None:
        return first
    distance = first.data_ptr() - output.data_ptr()
    return packed(tensors) if -first.nbytes < distance < output.nbytes else first


def for_writing(tensors: Sequence[Tensor], divisor: int = 1) -> tuple[Tensor, Finish]:
    """A buffer for the tensors' new values, and what to do once it has them."""
    if len(tensors) == 1 and is_buffer(tensors[0]):
        return tensors[0], _finisher(tensors[0], (), divisor)
    flat = _empty(tensors[0], _check_list(tensors))
    return flat, _finisher(flat, tuple(tensors), divisor)


def for_updating(tensors: Sequence[Tensor], divisor: int = 1) -> tuple[Tensor, Finish]:
    """As for_writing, but the buffer has the tensors' present values."""
    if len(tensors) == 1 and is_buffer(tensors[0]):
        return tensors[0], _finisher(tensors[0], (), divisor)
    flat = packed(tensors)
    return flat, _finisher(flat, tuple(tensors), divisor)
