#pragma once

#include <fmt/core.h>

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/digest.hpp"
#include "reduce/kernels.hpp"

namespace sharp {

enum class Collective : std::uint8_t { barrier, allreduce };

constexpr std::string_view name(Collective collective) {
  return collective == Collective::barrier ? "barrier" : "allreduce";
}

// One call of a collective. A barrier leaves the rest at its defaults.
struct Request {
  Collective collective = Collective::barrier;
  DataType type = DataType::uint8;
  ReduceOp op = ReduceOp::bor;
  std::size_t count = 0;
  const std::byte* input = nullptr;
  std::byte* output = nullptr;
  Kernel kernel = nullptr;  // For the type and op.

  std::size_t bytes() const { return count * info(type).size; }

  // Of what all members must agree on.
  std::uint64_t digest(std::uint64_t group) const {
    const auto kind = static_cast<std::uint64_t>(collective) << 16 |
                      static_cast<std::uint64_t>(type) << 8 | static_cast<std::uint64_t>(op);
    return Digest().add(group ^ kind).add(count).value();
  }

  std::string describe() const {
    if (collective == Collective::barrier) return "barrier";
    return fmt::format("{} of {} {} with {}", name(collective), count, info(type).name, name(op));
  }
};

}  // namespace sharp
