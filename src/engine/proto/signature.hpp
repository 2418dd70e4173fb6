#pragma once

#include <cstdint>

#include "engine/proto/arguments.hpp"

namespace sharp {

// The collective that a message belongs to:
//
//   | collective: 4 | type: 5 | op: 4 | digest of group, count and root: 35 | sequence number: 16 |
//
// On the wire, the digest's low 18 bits are also mixed with the message's flow and its full
// number, of which the envelope has only 7 bits. So it cannot pass for another of that collective.
//
// Where only two ranks know the count of a part, the digest has no count. The part's first message
// shows it instead: by its size if it holds the whole part, and otherwise see announcing().
class Signature {
 public:
  Signature() = default;
  Signature(const Arguments& call, std::uint64_t group) {
    // The high bits of a product with a large odd number depend on all of the other factor's.
    const std::uint64_t count = is_pairwise(call.collective) ? 0 : call.count + call.counts_digest;
    const std::uint64_t digest =
        (group + count) * 0x9e3779b97f4a7c15 +
        (std::uint64_t{call.extent} << 20 | call.root) * 0xbf58476d1ce4e5b9;
    bits_ = std::uint64_t{index(call.collective)} << kCollectiveShift |
            static_cast<std::uint64_t>(call.type) << kTypeShift |
            static_cast<std::uint64_t>(call.op) << kOpShift | (digest >> 29) << kDigestShift;
  }

  Arguments arguments(Rank root, std::size_t count) const {
    return {collective(), static_cast<DataType>(bits_ >> kTypeShift & 31),
            static_cast<ReduceOp>(bits_ >> kOpShift & 15), root, count};
  }

  Signature with_sequence(std::uint64_t sequence) const {
    Signature numbered = *this;
    numbered.bits_ |= sequence & kSequenceMask;
    return numbered;
  }

  // For the first message of a part of so many bytes. Doing it twice, or with 0, changes nothing.
  Signature announcing(std::size_t size) const {
    Signature mixed = *this;
    mixed.bits_ ^= (size * 0x94d049bb133111eb << kDigestShift) & kDigestMask;
    return mixed;
  }

  std::uint64_t on_message(std::uint32_t flow, std::uint16_t number) const {
    return bits_ ^ std::uint64_t{flow << 16 | number} << kDigestShift;
  }

  // Whether a message is for the same sequence number, from a rank that has called something else.
  bool conflicts_with(std::uint64_t other) const {
    const std::uint64_t differences =
        (bits_ ^ other) & ~(is_pairwise(collective()) ? kDigestMask : kNumberMask);
    return differences != 0 && (differences & kSequenceMask) == 0;
  }

  // How the call behind a message that does not fit differs, as far as these bits tell.
  const char* difference(std::uint64_t other) const {
    const std::uint64_t differences = (bits_ ^ other) & ~kNumberMask;
    if ((differences & kSequenceMask) != 0) return "an earlier call differs";
    if (differences >> kCollectiveShift != 0) return "the collective differs";
    if (differences >> kTypeShift != 0) return "the datatype differs";
    if (differences >> kOpShift != 0) return "the op differs";
    if (differences == 0 && !is_pairwise(collective())) return "its message is damaged or stale";
    return has_root(collective()) ? "the count or the root differs" : "the count differs";
  }

 private:
  static constexpr int kCollectiveShift = 60;
  static constexpr int kTypeShift = 55;
  static constexpr int kOpShift = 51;
  static constexpr int kDigestShift = 16;
  static constexpr std::uint64_t kSequenceMask = 0xffff;
  static constexpr std::uint64_t kNumberMask = std::uint64_t{0x3ffff} << kDigestShift;
  static constexpr std::uint64_t kDigestMask = (std::uint64_t{1} << kOpShift) - 1 - kSequenceMask;
  static_assert(kCollectives <= 16 && kDataTypes <= 32 && kAllReduceOps <= 16);

  Collective collective() const { return static_cast<Collective>(bits_ >> kCollectiveShift); }

  std::uint64_t bits_ = 0;
};

}  // namespace sharp
