#pragma once

#include <sharp/ext.h>

#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "base/collective.hpp"
#include "support/reference.hpp"

namespace sharp::test {

// One call of sharp_collective on all the ranks of a group: its arguments, random buffers, and what
// those must hold afterwards. Parts lie in any order, with gaps, on both sides of the pointer, and
// each rank decides for itself whether to call in place.
class AnyCollective {
 public:
  enum class Operation : std::uint8_t { sum, maxloc, commutative, non_commutative };

  struct Terms {
    Collective collective = Collective::barrier;
    std::size_t ranks = 0;
    std::size_t longest = 0;  // In bytes. With parts, counts are random, and often 0 or tiny.
    Operation operation = Operation::sum;
    std::size_t user_size = 2;
    std::size_t root = 0;
    bool may_be_in_place = true;
  };

  struct Member {
    std::uint64_t flags() const { return in_place ? SHARP_IN_PLACE : 0; }

    sharp_collective call{};
    bool in_place = false;
    const std::byte* buf = nullptr;
    std::byte* result = nullptr;
    // What `call` points to.
    std::vector<std::size_t> send_counts, receive_counts;
    std::vector<std::ptrdiff_t> send_displacements, receive_displacements;
    Data memory;
    Data expected;
  };

  AnyCollective(const Terms& terms, std::uint64_t seed);
  // Any operation, element size and root.
  static Terms random_terms(Collective collective, std::size_t ranks, std::size_t longest,
                            std::mt19937_64& random);

  Member& operator[](std::size_t rank) { return members_[rank]; }
  // Empty if the rank's result is right, and nothing else in its memory has changed.
  std::string find_error(std::size_t rank) const;

 private:
  // Where the parts of one buffer are, in elements from its pointer.
  struct Buffer {
    std::vector<std::size_t> counts;
    std::vector<std::ptrdiff_t> displacements;
    std::size_t origin = 0;  // In the member's memory.
  };

  std::size_t count(std::size_t from, std::size_t to) const;
  Buffer lay_out(Member& member, std::vector<std::size_t> counts, bool is_scattered);
  void fill(Data& memory);
  void describe(std::size_t rank);
  void expect(std::size_t rank);
  std::size_t start_of(const Buffer& buffer, std::size_t part) const;
  Data sent(std::size_t from, std::size_t to) const;

  Terms terms_;
  std::mt19937_64 random_;
  std::size_t element_size_ = sizeof(std::uint32_t);
  std::vector<std::size_t> counts_;  // By sender and receiver.
  std::vector<Member> members_;
  std::vector<Buffer> inputs_;
  std::vector<Buffer> outputs_;
};

}  // namespace sharp::test
