#pragma once

#include <nlohmann/json.hpp>
#include <sstream>
#include <string>

#include "tools/trace/commands.hpp"

// sharp-trace's commands, as functions of a folder.
namespace sharp::test {

using Json = nlohmann::json;

std::string output_of(auto command, const std::string& folder,
                      std::size_t run = trace::Job::kLatestRun) {
  trace::Job job(folder, run);
  std::ostringstream out;
  command(job, out);
  return out.str();
}

inline Json summary_of(const std::string& folder, std::size_t run = trace::Job::kLatestRun) {
  return Json::parse(output_of(trace::write_summary_json, folder, run));
}

inline std::string notes_of(const std::string& folder) {
  return summary_of(folder)["notes"].dump();
}

// Runs them all, and throws nlohmann::json::exception if one writes bad JSON.
inline void run_every_command(const std::string& folder) {
  trace::Job job(folder, trace::Job::kAllRuns);
  std::ostringstream ignored;
  trace::write_summary(job, ignored);
  trace::write_diagnosis(job, ignored);
  trace::write_csv(job, ignored);
  trace::write_report(job, ignored);
  const auto check_json = [&](auto command) {
    std::stringstream json;
    command(job, json);
    [[maybe_unused]] const Json parsed = Json::parse(json);
  };
  check_json(trace::write_summary_json);
  check_json(trace::write_diagnosis_json);
  check_json(trace::write_perfetto);
}

}  // namespace sharp::test
