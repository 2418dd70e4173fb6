#pragma once

#include <rdma/fi_collective.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace sharp::tools {

// One rank's part in a collective of 32-bit integers, with inputs from which it knows its result.
// Reductions are sums. A buffer that the rank has no use for is null.
class Exercise {
 public:
  enum class Placement : std::uint8_t {
    apart,
    same_pointer,  // buf == result.
    own_section,   // The smaller buffer is the rank's section of the larger.
  };

  struct Terms {
    fi_collective_op collective;
    std::size_t size;
    std::size_t count;
    std::size_t root = 0;
    Placement placement = Placement::apart;
  };

  Exercise(const Terms& terms, std::size_t rank);

  // Writes inputs that depend on `round`, which must be the same on all ranks.
  void fill(std::uint32_t round);
  // `root` is the root's address in this rank's AV.
  ssize_t post(fid_ep* ep, fi_addr_t group, fi_addr_t root, void* context, std::uint64_t flags = 0);
  // Once it has completed: what is wrong with the result, the input or the words beside them.
  std::optional<std::string> find_error() const;
  // Throws std::runtime_error if find_error() finds one.
  void require_right_result() const;

 private:
  using Words = std::span<std::uint32_t>;

  std::uint32_t input_at(std::size_t rank, std::size_t index) const;
  std::uint32_t result_at(std::size_t section, std::size_t index) const;

  Terms terms_;
  std::size_t rank_;
  std::uint32_t round_ = 0;
  std::vector<std::uint32_t> memory_;
  Words input_;
  Words result_;
};

}  // namespace sharp::tools
