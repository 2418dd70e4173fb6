#include "client/entry_preference.hpp"

#include <stdexcept>
#include <utility>
#include <vector>

#include "base/address_format.hpp"
#include "base/interface_choice.hpp"
#include "base/interface_filter.hpp"

namespace sharp::client {
namespace {

// The pointer to the first entry that has this address. It is null if there is none.
fi_info*& link_to(fi_info*& list, const IpAddress& address) {
  fi_info** link = &list;
  for (; *link != nullptr; link = &(*link)->next) {
    const std::optional<SocketAddress> own = source_of(**link);
    if (own && own->host() == address) break;
  }
  return *link;
}

}  // namespace

std::optional<IpAddress> EntryPreference::apply(fi_info*& list) const {
  const std::optional<IpAddress> route = find_route_to(member);
  if (!route && interfaces.empty()) return std::nullopt;

  const std::vector<Interface> all = find_interfaces();
  std::vector<Interface> candidates = InterfaceFilter(interfaces).select(all);
  if (candidates.empty() && !interfaces.empty()) {
    throw std::runtime_error(describe_unusable(variable, interfaces, list_usable(all)));
  }
  if (source_of(*list)) {
    std::erase_if(candidates, [&](const Interface& each) {
      return link_to(list, each.subnet.address) == nullptr;
    });
  }
  if (candidates.empty()) return std::nullopt;

  const IpAddress best = rank_interfaces(std::move(candidates), route).front().subnet.address;
  if (fi_info*& link = link_to(list, best); link != nullptr) {
    fi_info* entry = std::exchange(link, link->next);
    entry->next = std::exchange(list, entry);
  }
  return best;
}

}  // namespace sharp::client
