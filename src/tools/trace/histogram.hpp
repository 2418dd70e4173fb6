#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <vector>

namespace sharp::trace {

// Counts values in 32 buckets to each power of two, so a percentile is within 1.6% of the truth.
class Histogram {
 public:
  void add(std::uint64_t value) {
    const std::size_t index = bucket(value);
    if (index >= counts_.size()) counts_.resize(index + 1);
    ++counts_[index];
    ++count_;
    sum_ += value;
    least_ = std::min(least_, value);
    most_ = std::max(most_, value);
  }

  std::uint64_t count() const { return count_; }
  std::uint64_t sum() const { return sum_; }
  std::uint64_t most() const { return most_; }

  // The least value that `percent` of them do not exceed. 0 if there are none.
  std::uint64_t percentile(double percent) const {
    const auto wanted =
        static_cast<std::uint64_t>(std::ceil(percent * static_cast<double>(count_) / 100));
    std::uint64_t seen = 0;
    for (std::size_t index = 0; index < counts_.size(); ++index) {
      seen += counts_[index];
      if (seen >= wanted) return std::clamp(middle(index), least_, most_);
    }
    return 0;
  }

 private:
  static constexpr unsigned kBits = 5;

  static std::size_t bucket(std::uint64_t value) {
    const auto shift = static_cast<unsigned>(std::bit_width(value >> (kBits + 1)));
    return (std::size_t{shift} << kBits) + (value >> shift);
  }

  static std::uint64_t middle(std::size_t index) {
    const std::size_t shift = std::max<std::size_t>(index >> kBits, 1) - 1;
    return ((index - (shift << kBits)) << shift) + (std::uint64_t{1} << shift >> 1);
  }

  std::vector<std::uint64_t> counts_;
  std::uint64_t count_ = 0;
  std::uint64_t sum_ = 0;
  std::uint64_t least_ = UINT64_MAX;
  std::uint64_t most_ = 0;
};

}  // namespace sharp::trace
