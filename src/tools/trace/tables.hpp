#pragma once

#include <string>
#include <vector>

#include "summary.hpp"

// A summary as people read it, in a terminal or in a page.
namespace sharp::trace {

struct Table {
  std::string title;
  std::vector<std::string> heads;
  std::string alignments;  // '<' or '>' for each column.
  std::vector<std::vector<std::string>> rows{};
  std::string foot{};
};

// A few sentences on the whole job.
std::vector<std::string> overview(const Job& job, const Summary& summary);

// Those that have rows. Of many ranks, only some are listed.
std::vector<Table> make_tables(const Job& job, const Summary& summary);

// These may have no rows. The second is a short one, which without stacks goes by call alone.
Table by_caller(const Summary& summary);
Table dearest_call_sites(const Summary& summary);

}  // namespace sharp::trace
