#pragma once

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <stdexcept>
#include <vector>

#include "base/bytes.hpp"

namespace sharp::client {

using Blob = std::vector<std::byte>;

inline constexpr const char* kAnotherProgram = "the program at the rendezvous is another one";

template <class T>
T from_blob(Bytes blob) {
  if (blob.size() != sizeof(T)) throw std::runtime_error(kAnotherProgram);
  return load<T>(blob.data());
}

// The out-of-band channel over which ranks exchange their endpoints' names before they can use the
// provider. All calls but rank() and size() are collective, and throw std::runtime_error.
class Bootstrap {
 public:
  virtual ~Bootstrap() = default;
  virtual std::size_t rank() const = 0;
  virtual std::size_t size() const = 0;
  // Returns every rank's blob, in rank order. Their lengths may differ.
  virtual std::vector<Blob> allgather(Bytes own) = 0;

  template <class T>
  std::vector<T> allgather_value(const T& own) {
    std::vector<T> all(size());
    std::ranges::transform(allgather(bytes_of(own)), all.begin(), from_blob<T>);
    return all;
  }
  void barrier() { allgather_value(0); }
  auto max(auto own) { return std::ranges::max(allgather_value(own)); }
  auto min(auto own) { return std::ranges::min(allgather_value(own)); }
  double mean(double own) {
    const std::vector<double> all = allgather_value(own);
    return std::accumulate(all.begin(), all.end(), 0.0) / static_cast<double>(all.size());
  }
};

}  // namespace sharp::client
