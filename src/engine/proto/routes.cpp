#include "engine/proto/routes.hpp"

namespace sharp {

Routes::~Routes() {
  for (const Route& route : routes_) {
    if (route.link != nullptr) --route.link->users;
  }
}

void Routes::open(std::uint64_t identity, std::span<const Route> routes, std::size_t short_below) {
  identity_ = identity;
  short_below_ = static_cast<std::uint32_t>(short_below);
  std::ranges::copy(routes, routes_.begin());
  for (const Route& route : routes_) ++route.link->users;
}

bool Routes::is_from_member(const Message& message) const {
  const Rank source = Envelope::of(message).source();
  return source < routes_.size() &&
         (routes_[source].link == nullptr || leads_to(message.from, source));
}

std::optional<Rank> Routes::rank_at(const Link* link) const {
  for (Rank rank = 0; rank < routes_.size(); ++rank) {
    if (leads_to(link, rank)) return rank;
  }
  return std::nullopt;
}

void Routes::abort(Rank rank, Loss loss) const {
  routes_[rank].link->abort(loss);
  if (routes_[rank].link != &setup_link(rank)) setup_link(rank).abort(loss);
}

}  // namespace sharp
