#include "engine/fault/reach.hpp"

#include <charconv>
#include <memory>
#include <string_view>

namespace sharp {

std::optional<Rank> find_unreached(const Error& failure, std::size_t group_size) {
  constexpr std::string_view kWord = "rank ";
  const Status status = failure.status();
  std::string_view text = failure.what();
  const std::size_t word = text.rfind(kWord);
  if ((status != Status::unreachable && status != Status::timed_out &&
       status != Status::io_error) ||
      word == std::string_view::npos || text.find("seen from ") != std::string_view::npos) {
    return std::nullopt;
  }
  text.remove_prefix(word + kWord.size());
  std::size_t rank = group_size;
  std::from_chars(std::to_address(text.begin()), std::to_address(text.end()), rank);
  return rank < group_size ? std::optional(static_cast<Rank>(rank)) : std::nullopt;
}

std::string describe_reach(const FaultContext& context, const Routes& routes, Rank member) {
  return context.liveness->describe_route((*context.directory)[routes[member].peer].liveness);
}

Error with_reach(const Error& failure, const FaultContext& context, const Routes& routes) {
  const std::optional<Rank> member = find_unreached(failure, routes.size());
  if (!member) return failure;
  return {failure.status(), "{}{}", failure.what(), describe_reach(context, routes, *member)};
}

}  // namespace sharp
