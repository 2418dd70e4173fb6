#pragma once

#include <string>
#include <vector>

namespace sharp {

// One thing that an endpoint has chosen or found on its host, as `sharp-bench doctor` prints it.
struct Finding {
  std::string topic;  // Such as "interface" or "registration cache".
  std::string value;
  std::string why;  // May be empty.
};

using Findings = std::vector<Finding>;

}  // namespace sharp
