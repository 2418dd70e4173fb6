#pragma once

#include <cstddef>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "lane/lane.hpp"

namespace sharp {

// A step of a join is sent in fragments of this size, which any set-up lane sends eagerly.
inline constexpr std::size_t kFragment = 4 * KiB;

struct FragmentHeader {
  std::uint32_t step;
  std::uint32_t offset;
};

// The join messages that have arrived, by join. They may come long before this rank calls it.
class JoinInbox {
 public:
  // Returns false if there are too many, and it has been dropped.
  bool deliver(const Message& message);

  // Copies into `into` what `from` has sent for this step, from offset `at` on. Returns where that
  // ends.
  std::size_t collect(std::uint64_t join, std::uint32_t step, const Link& from, MutableBytes into,
                      std::size_t at);
  // Drops those from some step on.
  void discard(std::uint64_t join, std::uint32_t first_step = 0);

 private:
  // Room for every join that a few members may have under way.
  static constexpr std::size_t kMostBytes = 64 * MiB;

  struct Fragment {
    const Link* from;
    std::uint32_t step;
    std::uint32_t offset;
    std::vector<std::byte> data;
  };
  using Fragments = std::unordered_multimap<std::uint64_t, Fragment>;

  static std::size_t weight(std::size_t data) { return 2 * sizeof(Fragment) + data; }
  Fragments::iterator erase(Fragments::iterator fragment);

  Fragments fragments_;
  std::size_t bytes_ = 0;
};

}  // namespace sharp
