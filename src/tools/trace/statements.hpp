#pragma once

#include <fmt/core.h>

#include <map>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "diagnosis.hpp"

namespace sharp::trace {

// Collects a statement about each rank, and merges those that are the same.
class Statements {
 public:
  void add(Role role, Rank rank, std::string text, std::string detail = {}) {
    entries_[{role, std::move(text)}].emplace_back(rank, std::move(detail));
  }

  // A merged statement shows the stack of its first rank.
  std::vector<Statement> finish(std::map<Rank, std::vector<std::string>> stacks = {}) const {
    std::vector<Statement> statements;
    for (const auto& [key, entries] : entries_) {
      const auto& [role, text] = key;
      if (role < Role::waiting && entries.size() <= kMostSingledOut) {
        for (const auto& [rank, detail] : entries) {
          statements.push_back(
              {role, {rank}, fmt::format("rank {} {}.{}", rank, text, detail), stacks[rank]});
        }
        continue;
      }
      std::set<Rank> ranks;
      for (const auto& [rank, detail] : entries) ranks.insert(rank);
      statements.push_back(
          {role, ranks,
           fmt::format("{}{} {}.", format_ranks(ranks), role < Role::waiting ? "" : ":", text),
           stacks[*ranks.begin()]});
    }
    return statements;
  }

 private:
  // If more ranks than this are to blame, they are listed together like the rest.
  static constexpr std::size_t kMostSingledOut = 16;

  std::map<std::pair<Role, std::string>, std::vector<std::pair<Rank, std::string>>> entries_;
};

}  // namespace sharp::trace
