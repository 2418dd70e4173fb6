#pragma once

#include <string>
#include <vector>

#include "client/rendezvous.hpp"
#include "tools/bench/doctor/examination.hpp"
#include "tools/bench/doctor/verdict.hpp"

namespace sharp::bench::doctor {

// The report for programs, as docs/sharp-bench.md describes it.
std::string as_json(const Examination& examination, const Verdict& verdict);

// Gives every rank the value of each rank, which is a HostIdentity, a Host, an Opening, an Outcome
// or an Agreement.
template <class Value>
std::vector<Value> allgather(client::Rendezvous& rendezvous, const Value& own);

}  // namespace sharp::bench::doctor
