#include <fmt/ostream.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <span>

#include "commands.hpp"
#include "diagnosis.hpp"

namespace sharp::trace {

void write_diagnosis(Job& job, std::ostream& out) {
  constexpr std::size_t kMostStatements = 48;
  const std::vector<Finding> findings = diagnose(job);
  if (findings.empty()) out << "Nothing is stuck, nothing has failed, and no process has died.\n";

  for (const Finding& finding : findings) {
    fmt::print(out, "{}{}\n", &finding == &findings.front() ? "" : "\n", finding.headline);
    const std::size_t shown = std::min(finding.statements.size(), kMostStatements);
    const std::vector<std::string>* last_stack = nullptr;
    for (const Statement& statement : std::span(finding.statements).first(shown)) {
      fmt::print(out, "  {}\n", statement.text);
      if (last_stack != nullptr && *last_stack == statement.stack) continue;
      for (const std::string& frame : statement.stack) fmt::print(out, "      in {}\n", frame);
      last_stack = &statement.stack;
    }
    if (shown < finding.statements.size()) {
      fmt::print(out, "  And {} more, which --json lists.\n", finding.statements.size() - shown);
    }
  }
}

void write_diagnosis_json(Job& job, std::ostream& out) {
  using Json = nlohmann::ordered_json;
  Json findings = Json::array();
  for (const Finding& finding : diagnose(job)) {
    Json statements = Json::array();
    for (const auto& [role, ranks, text, stack, peers] : finding.statements) {
      statements.push_back({{"part", name(role)},
                            {"ranks", ranks},
                            {"text", text},
                            {"stack", stack},
                            {"peers", peers}});
    }
    findings.push_back(
        {{"subject", finding.subject}, {"headline", finding.headline}, {"statements", statements}});
  }
  out << Json{{"findings", findings}, {"notes", job.notes()}}.dump(2) << '\n';
}

}  // namespace sharp::trace
