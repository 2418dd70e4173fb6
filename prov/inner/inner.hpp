#pragma once

#include <rdma/fabric.h>

#include <cstdint>
#include <string>
#include <vector>

#include "base/non_movable.hpp"
#include "prov/ownership.hpp"

namespace sharp::prov {

// The arguments of fi_getinfo that say where an endpoint is.
struct Location {
  const char* node = nullptr;
  const char* service = nullptr;
  std::uint64_t flags = 0;
};

// The provider that carries point-to-point traffic, reached although FI_PROVIDER=sharp hides it.
//
// A private flag shows it to our own queries. A utility provider such as ofi_rxm queries again,
// without that flag, whenever it opens an object. So for "tcp;ofi_rxm" we open "sharp;ofi_rxm", and
// while that call is under way stand in for tcp, passing rxm's questions on. Where libfabric
// does not list sharp, since a client has loaded it directly, the layers must both be visible.
class InnerProvider {
 public:
  // Must surround each call that opens an inner fabric, domain or endpoint.
  class Scope : NonMovable {
   public:
    explicit Scope(const InnerProvider& inner);
    ~Scope();

   private:
    const InnerProvider* outer_;
  };

  explicit InnerProvider(const std::string& name);

  const std::string& name() const { return name_; }

  // The provider's entries that match, best first. It fills in the provider name of `hints`.
  std::vector<InfoPtr> query(const Location& where, fi_info& hints) const;

  // The provider in whose Scope this thread is, if any. Calls that reach us then are not the
  // application's, and go to the two functions below.
  static const InnerProvider* current();
  int stand_in_get_info(std::uint32_t version, const Location& where, const fi_info* hints,
                        fi_info** info) const;
  int stand_in_fabric(const fi_fabric_attr& attr, fid_fabric** fabric, void* context) const;

 private:
  // Whether an ordinary fi_getinfo reaches sharp.
  static bool is_listed();

  std::string name_;
  std::string core_;  // What we stand in for. Empty for a provider of one layer.
  std::string opened_as_;
  mutable bool was_asked_ = false;
};

InfoPtr duplicate(const fi_info* info);

// Makes one list, without provider names: libfabric would append ours to them.
fi_info* publish(std::vector<InfoPtr> entries);

}  // namespace sharp::prov
