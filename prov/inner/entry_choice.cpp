#include "prov/inner/entry_choice.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>
#include <string_view>
#include <utility>

#include "base/address_format.hpp"
#include "base/interface_choice.hpp"

namespace sharp::prov {
namespace {

std::string_view domain_name_of(const fi_info& entry) {
  return entry.domain_attr->name != nullptr ? entry.domain_attr->name : "";
}

bool stays_on_host(const fi_info& entry) {
  return entry.ep_attr->protocol == FI_PROTO_SHM;
}

}  // namespace

EntryChoice::EntryChoice(const std::string& setting)
    : setting_(setting), filter_(setting), interfaces_(rank_interfaces(find_interfaces())) {}

// tcp names its domains after interfaces. verbs names them after devices, so the address decides.
const Interface* EntryChoice::holder_of(const fi_info& entry) const {
  const std::optional<SocketAddress> source = source_of(entry);
  return source ? find_holder(interfaces_, source->host()) : nullptr;
}

bool EntryChoice::names_domain_of(const fi_info& entry) const {
  return filter_.names_its_choice() && filter_.admits(nullptr, domain_name_of(entry));
}

void EntryChoice::apply(std::vector<InfoPtr>& entries) const {
  // verbs lists each port by its GID too, and so even if the port's interface is ruled out.
  std::erase_if(entries, [&](const InfoPtr& entry) {
    return entry->addr_format == FI_SOCKADDR_IB && !setting_.empty() && !names_domain_of(*entry);
  });
  const auto is_admitted = [&](const InfoPtr& entry) {
    return stays_on_host(*entry) || filter_.admits(holder_of(*entry), domain_name_of(*entry));
  };
  const bool names_liveness_only =
      std::ranges::none_of(entries, is_admitted) && !filter_.select(interfaces_).empty();
  std::erase_if(entries, [&](const InfoPtr& entry) {
    if (names_liveness_only && !is_ip_format(entry->addr_format)) {
      return filter_.excludes(nullptr, domain_name_of(*entry));
    }
    return !is_admitted(entry);
  });

  // Only the interfaces that are left compete, or one that is not could decide what is a fabric.
  std::vector<Interface> held;
  for (const InfoPtr& entry : entries) {
    if (const Interface* holder = holder_of(*entry)) held.push_back(*holder);
  }
  held = rank_interfaces(std::move(held));
  std::multimap<std::ptrdiff_t, InfoPtr> sorted;
  for (InfoPtr& entry : entries) {
    const std::optional<SocketAddress> source = source_of(*entry);
    const Interface* holder = source ? find_holder(held, source->host()) : nullptr;
    sorted.emplace(holder != nullptr ? holder - held.data() : std::ssize(held), std::move(entry));
  }
  entries.clear();
  for (auto& [place, entry] : sorted) entries.push_back(std::move(entry));
}

const Interface* EntryChoice::interface_for(const fi_info& entry,
                                            const std::optional<IpAddress>& preferred) const {
  if (is_ip_format(entry.addr_format) || stays_on_host(entry)) return holder_of(entry);

  std::vector<Interface> admitted = filter_.select(interfaces_);
  const bool is_named = filter_.names_its_choice() && !admitted.empty();
  if (!is_named) {  // It may name domains.
    admitted = interfaces_;
    std::erase_if(admitted, [&](const Interface& each) { return filter_.excludes(&each); });
  }
  const Interface* best = preferred ? find_holder(admitted, *preferred) : nullptr;
  if (best == nullptr && !admitted.empty() &&
      admitted.front().reach >= (is_named ? Reach::this_host : Reach::tunnel)) {
    best = admitted.data();
  }
  if (best == nullptr || best->reach <= Reach::loopback) return nullptr;
  return find_holder(interfaces_, best->subnet.address);
}

Finding EntryChoice::describe(const fi_info& entry,
                              const std::optional<IpAddress>& preferred) const {
  const Interface* chosen = interface_for(entry, preferred);
  if (chosen == nullptr) {
    return {"interface", "none",
            stays_on_host(entry) ? "the provider reaches only this host"
                                 : "none leads to other hosts, so deaths there go unnoticed"};
  }
  std::vector<std::string> reasons;
  if (!is_ip_format(entry.addr_format)) reasons.emplace_back("for the liveness socket only");
  if (!setting_.empty()) reasons.push_back(fmt::format("FI_SHARP_IFACE is \"{}\"", setting_));
  if (chosen->subnet.address == preferred) {
    reasons.emplace_back("the program prefers it, by its route to another member or by a setting");
  }
  reasons.push_back("it " + describe_merit(*chosen));

  std::vector<std::string> addresses{chosen->subnet.text()};
  std::set<unsigned> described{chosen->index};
  for (const Interface& other : interfaces_) {
    if (other.index == chosen->index && &other != chosen) addresses.push_back(other.subnet.text());
    if (list_usable({other}).empty() && other.reach != Reach::down) continue;
    if (!described.insert(other.index).second) continue;
    reasons.push_back(fmt::format("{} {}", other.text(),
                                  filter_.admits(&other) ? describe_merit(other) : "is left out"));
  }
  return {"interface", fmt::format("{} ({})", chosen->name, fmt::join(addresses, ", ")),
          fmt::to_string(fmt::join(reasons, "; "))};
}

std::string EntryChoice::name_for_user(const fi_info& entry) const {
  const std::string domain(domain_name_of(entry));
  const Interface* holder = holder_of(entry);
  if (holder == nullptr) return domain;
  if (list_usable({*holder}).empty()) return {};
  return holder->name == domain ? holder->text() : domain + " on " + holder->text();
}

}  // namespace sharp::prov
