#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "engine/proto/envelope.hpp"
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
  bool deliver(const Message& message) {
    const Bytes payload = message.payload();
    if (payload.size() <= sizeof(FragmentHeader)) return true;
    const auto header = load<FragmentHeader>(payload.data());
    const Bytes data = payload.subspan(sizeof header);
    if (bytes_ + weight(data.size()) > kMostBytes) return false;
    fragments_.emplace(
        Envelope::of(message).signature,
        Fragment{message.from, header.step, header.offset, {data.begin(), data.end()}});
    bytes_ += weight(data.size());
    return true;
  }

  // Copies into `into` what `from` has sent for this step, from offset `at` on. Returns where that
  // ends.
  // Taking them in order is what keeps one that comes twice from counting twice.
  std::size_t collect(std::uint64_t join, std::uint32_t step, const Link& from, MutableBytes into,
                      std::size_t at) {
    for (auto [entry, end] = fragments_.equal_range(join); entry != end;) {
      const Fragment& fragment = entry->second;
      if (fragment.step != step || fragment.from != &from || fragment.offset > at) {
        ++entry;
        continue;
      }
      const bool is_next =
          fragment.offset == at && fragment.data.size() == std::min(kFragment, into.size() - at);
      if (is_next) {
        copy_bytes(into.data() + at, fragment.data);
        at += fragment.data.size();
      }
      entry = erase(entry);
      if (is_next) std::tie(entry, end) = fragments_.equal_range(join);
    }
    return at;
  }

  // Drops those from some step on.
  void discard(std::uint64_t join, std::uint32_t first_step = 0) {
    for (auto [entry, end] = fragments_.equal_range(join); entry != end;) {
      entry = entry->second.step >= first_step ? erase(entry) : std::next(entry);
    }
  }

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
  Fragments::iterator erase(Fragments::iterator fragment) {
    bytes_ -= weight(fragment->second.data.size());
    return fragments_.erase(fragment);
  }

  Fragments fragments_;
  std::size_t bytes_ = 0;
};

}  // namespace sharp
