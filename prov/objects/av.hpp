#pragma once

#include <rdma/fi_collective.h>
#include <rdma/fi_domain.h>

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <unordered_set>
#include <vector>

#include "prov/objects/domain.hpp"
#include "prov/objects/eq.hpp"

namespace sharp::prov {

class Endpoint;

// The inner provider's table, whose addresses the application uses as they are. This adds AV sets,
// and for their sake remembers which addresses are in use.
class AddressVector : public FabricObject<fid_av>, public Shared {
 public:
  AddressVector(Domain& domain, const fi_av_attr& attr, void* context);
  DomainLock& mutex() const { return *domain_->lock(); }

  int bind(::fid* object, std::uint64_t flags);
  int insert(const void* names, std::size_t count, fi_addr_t* addresses, std::uint64_t flags,
             void* context);
  int insert_service(const char* node, const char* service, fi_addr_t* address, std::uint64_t flags,
                     void* context);
  int insert_symmetric(const char* node, std::size_t nodes, const char* service,
                       std::size_t services, fi_addr_t* addresses, std::uint64_t flags,
                       void* context);
  int remove(fi_addr_t* addresses, std::size_t count, std::uint64_t flags);
  int lookup(fi_addr_t address, void* name, std::size_t* size);
  int open_set(fi_av_set_attr* attr, fid_av_set** set, void* context);

  Domain& domain() const { return *domain_; }
  fid_av& inner() const { return *inner_; }

  std::size_t size() const { return entries_.size(); }
  bool contains(fi_addr_t address) const { return entries_.contains(address); }
  // The digest of the name at an address, or 0 if there is none.
  std::uint64_t name_of(fi_addr_t address);
  std::optional<fi_addr_t> find(std::uint64_t name);
  // Those from `first` to `last` inclusive, in order.
  std::vector<fi_addr_t> addresses_between(fi_addr_t first, fi_addr_t last) const;

  // What fi_av_set_addr gives for the open sets.
  std::unordered_set<fi_addr_t>& set_addresses() { return set_addresses_; }
  // Those to tell when an address is removed.
  std::vector<Endpoint*>& endpoints() { return endpoints_; }

 private:
  struct Entry {
    // A name that is inserted twice has one address, and stays until it is removed twice.
    std::size_t insertions = 0;
    std::uint64_t name = 0;  // Once it has been asked for.
  };

  template <class Insert>
  int record(std::size_t count, fi_addr_t* addresses, std::uint64_t flags, void* context,
             Insert insert);
  void note_replaced(std::uint64_t name) const;
  void report(std::span<const fi_addr_t> assigned, int inserted, void* context);

  Use<Domain> domain_;
  bool reports_events_;
  Use<EventQueue> eq_;
  Owned<fid_av> inner_;
  std::map<fi_addr_t, Entry> entries_;
  std::unordered_set<fi_addr_t> set_addresses_;
  std::vector<Endpoint*> endpoints_;
};

}  // namespace sharp::prov
