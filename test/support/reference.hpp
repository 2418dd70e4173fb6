#pragma once

#include <cstddef>
#include <random>
#include <span>
#include <vector>

#include "reduce/types.hpp"

// Reductions written the slow and obvious way, sharing no code with the kernels.
namespace sharp::test {

using Data = std::vector<std::byte>;

bool is_meaningful(DataType type, ReduceOp op);

// Folds the inputs from the left, by the rules in reduce/kernels.hpp.
Data reference_reduce(DataType type, ReduceOp op, std::span<const Data> inputs);

// Any bits at all, with zeros, infinities, NaNs and extremes well represented.
Data awkward_values(DataType type, std::size_t count, std::mt19937_64& random);

// Values for which up to four can be reduced in any order with the same result.
Data exact_values(DataType type, std::size_t count, std::mt19937_64& random);

template <class T>
Data to_data(const std::vector<T>& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

}  // namespace sharp::test
