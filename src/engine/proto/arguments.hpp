#pragma once

#include <fmt/core.h>

#include <cstddef>
#include <string>

#include "base/collective.hpp"
#include "reduce/types.hpp"

namespace sharp {

// What all the members of a group must agree on in one call. A barrier leaves it at its defaults.
struct Arguments {
  Collective collective = Collective::barrier;
  DataType type = DataType::uint8;
  ReduceOp op = ReduceOp::bor;
  Rank root = 0;
  std::size_t count = 0;

  std::size_t bytes() const { return count * info(type).size; }

  friend bool operator==(const Arguments&, const Arguments&) = default;

  // Names the first field in which the two differ. They must not be equal.
  const char* difference(const Arguments& other) const {
    if (collective != other.collective) return "the collective";
    if (type != other.type) return "the datatype";
    if (op != other.op) return "the op";
    return root != other.root ? "the root" : "the count";
  }

  std::string describe() const {
    std::string text(name(collective));
    if (collective != Collective::barrier) text += fmt::format(" of {} {}", count, info(type).name);
    if (reduces(collective)) text += fmt::format(" with {}", name(op));
    if (has_root(collective)) text += fmt::format(", root {}", root);
    return text;
  }
};

}  // namespace sharp
