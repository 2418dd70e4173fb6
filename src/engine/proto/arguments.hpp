#pragma once

#include <fmt/core.h>

#include <cstddef>
#include <cstdint>
#include <string>

#include "base/collective.hpp"
#include "engine/proto/parts.hpp"
#include "reduce/types.hpp"

namespace sharp {

// What all the members of a group must agree on in one call. A barrier leaves it at its defaults.
struct Arguments {
  Collective collective = Collective::barrier;
  DataType type = DataType::uint8;
  ReduceOp op = ReduceOp::bor;
  Rank root = 0;
  // With parts, the sum of their counts. If the collective is_pairwise(), it is that of this rank's
  // larger buffer, and members need not agree on it.
  std::size_t count = 0;
  // These two are 0 where they do not apply, and where a member no longer knows them.
  std::uint32_t extent = 0;         // The size of an element that is a pair, or a user op's.
  std::uint64_t counts_digest = 0;  // Of the parts' counts, if all members know them.
  const Parts* parts = nullptr;

  std::size_t element_bytes() const { return extent > 0 ? extent : info(type).size; }
  std::size_t bytes() const { return count * element_bytes(); }

  // In bytes, for a collective that is_pairwise().
  std::size_t sent_to(Rank peer) const {
    return size_for(parts->input, peer, collective == Collective::gatherv);
  }
  std::size_t received_from(Rank peer) const {
    return size_for(parts->output, peer, collective == Collective::scatterv);
  }

  // Names the first field on which two members disagree, or is null.
  const char* difference(const Arguments& other) const {
    const auto differ = [](auto a, auto b) { return a != b && a != 0 && b != 0; };
    if (collective != other.collective) return "the collective";
    if (type != other.type) return "the datatype";
    if (op != other.op) return "the op";
    if (differ(extent, other.extent)) return "the size of an element";
    if (root != other.root) return "the root";
    if (count != other.count && !is_pairwise(collective)) return "the count";
    return differ(counts_digest, other.counts_digest) ? "the count of a part" : nullptr;
  }

  std::string describe() const {
    std::string text(name(collective));
    if (collective != Collective::barrier) {
      text += fmt::format(" of {} {}", count, is_user(op) ? "elements" : info(type).name);
    }
    if (is_user(op) && extent > 0) text += fmt::format(" of {} bytes", extent);
    if (has_parts(collective)) text += " in all";
    if (reduces(collective)) text += fmt::format(" with {}", name(op));
    if (has_root(collective)) text += fmt::format(", root {}", root);
    return text;
  }

 private:
  std::size_t size_for(const PartList& list, Rank peer, bool is_with_root_only) const {
    if (is_with_root_only) return peer == root ? list[0].size : 0;
    return peer < list.size() ? list[peer].size : 0;
  }
};

}  // namespace sharp
