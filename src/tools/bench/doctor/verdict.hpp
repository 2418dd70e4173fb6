#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/bench/doctor/examination.hpp"

namespace sharp::bench::doctor {

// Something to tell the user about some hosts, or with none about the job.
struct Remark {
  std::vector<std::size_t> hosts;
  std::string text;
};

struct Verdict {
  std::vector<Remark> problems;  // Something is broken if there are any.
  std::vector<Remark> warnings;
  // The median over pairs of neighbours, on the lane that the group has agreed on.
  std::optional<Outcome> measured;
  // The settings that would correct those of the agreed figures that are far from the measured.
  Environment advice;
};

Verdict judge(const Examination& examination);

// The median figures of trials that have worked. There must be at least one.
Outcome median_of(const std::vector<const Trial*>& trials);

// sharp's messages number the members of the doctor's own groups, which mean nothing to the user.
// This puts `names[N]` in place of each "rank N" and "rank N of SIZE".
std::string name_members(std::string_view message, const std::vector<std::string>& names);

// Such as "mlx5_0:1" or "the inner provider".
std::string name_of(const Rail& rail);

// With three significant digits, such as "400 Mb/s" and "31.5 us".
std::string format_rate(double bits_per_second);
std::string format_latency(double microseconds);

}  // namespace sharp::bench::doctor
