#pragma once

#include <cstdint>

#include "reduce/kernels.hpp"

namespace sharp {

// MINLOC or MAXLOC on a C structure of a value and an index. The result is a copy of one operand,
// padding and all. Of equal values the lower index wins, and a NaN wins over any number.
struct PairKernel {
  Kernel kernel = nullptr;  // Null unless MPI has such a pair.
  std::uint32_t element_size = 0;
};

PairKernel find_pair_kernel(DataType value, ReduceOp op);

}  // namespace sharp
