#include "engine/fault/job_ranks.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

namespace sharp {

std::string with_job_ranks(std::string_view text, const Routes& routes) {
  constexpr std::size_t kWordSize = sizeof "rank";  // With the space.
  const std::string group_size = fmt::format(" of {}", routes.size());
  std::string result;
  for (;;) {
    const std::size_t word = std::min(text.find("rank "), text.find("root "));
    if (word == std::string_view::npos) return result.append(text);
    result.append(text.substr(0, word + kWordSize));
    text.remove_prefix(word + kWordSize);

    Rank rank = routes.size();
    const char* end =
        std::from_chars(std::to_address(text.begin()), std::to_address(text.end()), rank).ptr;
    const std::optional<Rank> in_job = rank < routes.size() ? routes.job_rank(rank) : std::nullopt;
    if (!in_job) continue;
    result += std::to_string(*in_job);
    text = {end, std::to_address(text.end())};
    if (text.starts_with(group_size)) text.remove_prefix(group_size.size());
  }
}

std::string list_job_ranks(const Routes& routes) {
  std::string list;
  for (Rank rank = 0; rank < routes.size(); ++rank) {
    const std::optional<Rank> in_job = routes.job_rank(rank);
    if (!in_job) return {};
    list += fmt::format("{}{}", rank == 0 ? "" : ",", *in_job);
  }
  return list;
}

}  // namespace sharp
