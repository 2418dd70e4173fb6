#pragma once

#include <rdma/fabric.h>

#include <optional>
#include <string>
#include <vector>

#include "base/findings.hpp"
#include "base/interface_filter.hpp"
#include "prov/ownership.hpp"

namespace sharp::prov {

// Applies FI_SHARP_IFACE to the entries of inner providers, and ranks them by their interfaces.
//
// A provider whose addresses are not IP, such as efa, needs an interface only for the liveness
// socket. The setting may name its domains, that interface, or both.
class EntryChoice {
 public:
  explicit EntryChoice(const std::string& setting);

  bool names_domain_of(const fi_info& entry) const;
  // Removes the entries that the setting rules out, and puts the best first.
  void apply(std::vector<InfoPtr>& entries) const;

  // The interface of an entry, or that for the liveness socket beside it. Null if there is none
  // that other hosts could reach. `preferred` is an address that the program would rather use.
  const Interface* interface_for(const fi_info& entry,
                                 const std::optional<IpAddress>& preferred) const;
  Finding describe(const fi_info& entry, const std::optional<IpAddress>& preferred) const;

  // Such as "mlx5_0 on ib0 (10.0.0.4/24)". Empty if the entry is not worth listing.
  std::string name_for_user(const fi_info& entry) const;

 private:
  const Interface* holder_of(const fi_info& entry) const;

  std::string setting_;
  InterfaceFilter filter_;
  std::vector<Interface> interfaces_;  // All of them, best first.
};

}  // namespace sharp::prov
