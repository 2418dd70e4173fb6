#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "job.hpp"

namespace sharp::trace {

// Any record but a text or a clock, in the terms that both exports use. Ranks are the job's.
struct Row {
  // Null for the records that have no row.
  static std::optional<Row> of(const Record& record, const Origin& origin, const Job& job);

  // Calls `visit(name, value)` for each field that may be absent or empty, always in one order.
  template <class Visit>
  void for_each_detail(Visit visit) const {
    visit("peer", peer);
    visit("direction", direction);
    visit("lane", lane);
    visit("tier", tier);
    visit("kind", kind);
    visit("bytes", bytes);
    visit("collective", collective);
    visit("group", group);
    visit("sequence", sequence);
    visit("algorithm", algorithm);
    visit("message", message);
    visit("address", address);
    visit("key", key);
    visit("text", text);
    visit("call", call);
    visit("peers", peers);
    visit("tag", tag);
    visit("aggregator", aggregator);
    visit("session", session);
    visit("flow", flow);
  }

  const char* type = nullptr;
  std::optional<std::uint64_t> peer{};
  std::string direction{};
  std::string lane{};
  std::string tier{};
  std::string kind{};
  std::optional<std::uint64_t> bytes{};
  std::string collective{};
  std::string group{};  // This and the two below are hexadecimal: JSON's numbers would round them.
  std::string address{};
  std::string key{};
  std::optional<std::uint64_t> sequence{};
  std::string algorithm{};
  std::optional<std::uint64_t> message{};
  std::string text{};
  std::string call{};  // This and those below are for the calls that MPI ran.
  std::string peers{};
  std::optional<std::uint64_t> tag{};
  std::string aggregator{};  // This and those below are for sessions and fragments.
  std::string session{};
  std::optional<std::uint64_t> flow{};
};

}  // namespace sharp::trace
