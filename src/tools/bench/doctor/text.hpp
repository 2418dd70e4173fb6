#pragma once

#include <string>

#include "tools/bench/doctor/examination.hpp"
#include "tools/bench/doctor/verdict.hpp"

namespace sharp::bench::doctor {

// The report for people. What hosts have in common is said once, and so is each rail.
std::string as_text(const Examination& examination, const Verdict& verdict);

}  // namespace sharp::bench::doctor
