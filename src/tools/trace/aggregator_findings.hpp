#pragma once

#include <set>
#include <string>
#include <vector>

#include "diagnosis.hpp"
#include "evidence.hpp"

namespace sharp::trace {

// Such as "the aggregators at a:7400, b:7400". A long list is cut short.
std::string name_aggregators(const std::set<std::string>& addresses);

// Which hosts the aggregators wait for, which aggregators have died, and which sessions have
// failed.
void add_aggregator_findings(const Job& job, const Evidence& evidence,
                             std::vector<Finding>& findings);

}  // namespace sharp::trace
