#pragma once

#include <string>

#include "lane/verbs/options.hpp"
#include "tools/aggregator/admission.hpp"
#include "tools/aggregator/log.hpp"
#include "trace/trace_file.hpp"

namespace sharp::aggregator {

// What all threads share. It outlives them.
struct Context {
  Log* log;
  Admission* admission;
  std::string address;  // That it listens on.
  Limits limits;
  Admission::Links links;
  TraceOptions trace{};
  verbs::Options verbs{};
};

}  // namespace sharp::aggregator
