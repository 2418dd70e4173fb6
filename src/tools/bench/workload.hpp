#pragma once

#include <rdma/fi_domain.h>

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "options.hpp"

namespace sharp::bench {

std::vector<std::string> type_names();
std::size_t element_size(const std::string& type);

// Inputs that differ from call to call, and their exact results. The values are small whole
// numbers, so the order of a floating-point sum does not matter.
class Workload {
 public:
  explicit Workload(const Options& options);

  fi_datatype datatype() const { return datatype_; }
  fi_op op() const { return op_; }
  std::size_t elements(std::size_t bytes) const { return bytes / element_size_; }

  void fill(std::span<std::byte> input, std::size_t call) const;
  // The first element that is wrong.
  std::optional<std::size_t> find_error(std::span<const std::byte> result, std::size_t call) const;

 private:
  // One period of a pattern, starting where `call` says.
  std::span<const std::byte> window(const std::vector<std::byte>& pattern, std::size_t call) const;

  fi_datatype datatype_;
  fi_op op_;
  std::size_t element_size_;
  std::vector<std::byte> input_;  // Two periods each.
  std::vector<std::byte> result_;
};

}  // namespace sharp::bench
