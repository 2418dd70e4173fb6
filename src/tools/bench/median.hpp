#pragma once

#include <algorithm>
#include <vector>

namespace sharp::bench {

// There must be at least one value.
inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

}  // namespace sharp::bench
