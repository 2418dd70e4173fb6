#include "mpi_call.hpp"

#include <algorithm>
#include <charconv>

namespace sharp::trace {
namespace {

bool take_sign(std::string_view& text, char sign) {
  const bool is_there = text.starts_with(sign);
  if (is_there) text.remove_prefix(1);
  return is_there;
}

bool take_rank(std::string_view& text, Rank size, Rank& into) {
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), into);
  text.remove_prefix(static_cast<std::size_t>(rest - text.data()));
  return error == std::errc() && into < size;
}

}  // namespace

// A live process may have added the text since the texts were read.
std::string mpi_name(const Record& record, const Endpoint& endpoint) {
  std::string name = endpoint.text(record.text);
  std::ranges::replace(name, '\n', ' ');
  return name.empty() ? "an MPI call" : name;
}

std::set<Rank> parse_ranks(std::string_view list, Rank size) {
  std::set<Rank> ranks;
  do {
    Rank first = 0;
    Rank stride = 1;
    if (!take_rank(list, size, first) || (!ranks.empty() && first <= *ranks.rbegin())) return {};
    Rank last = first;
    if (take_sign(list, '-') && !take_rank(list, size, last)) return {};
    if (take_sign(list, '/') && (!take_rank(list, size, stride) || stride == 0)) return {};
    for (Rank rank = first; rank <= last; rank += stride) ranks.insert(ranks.end(), rank);
  } while (take_sign(list, ','));
  return list.empty() ? ranks : std::set<Rank>();
}

std::vector<Rank> parse_members(std::string_view list, std::size_t count) {
  std::vector<Rank> ranks;
  do {
    if (!take_rank(list, INT32_MAX, ranks.emplace_back())) return {};
  } while (take_sign(list, ','));
  return list.empty() && ranks.size() == count ? ranks : std::vector<Rank>();
}

}  // namespace sharp::trace
