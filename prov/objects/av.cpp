#include "prov/objects/av.hpp"

#include <algorithm>
#include <span>

#include "prov/endpoint/endpoint.hpp"
#include "prov/entry.hpp"
#include "prov/names.hpp"
#include "prov/objects/av_set.hpp"

namespace sharp::prov {

AddressVector::AddressVector(Domain& domain, const fi_av_attr& attr, void* context)
    : Shared("AV", "endpoints and AV sets"),
      domain_(domain),
      reports_events_((attr.flags & abi::kAvEvents) != 0) {
  if (attr.name != nullptr || (attr.flags & ~(FI_SYMMETRIC | abi::kAvEvents)) != 0) {
    throw Declined(FI_ENOSYS, "fi_av_open: shared address vectors are not supported");
  }
  if (attr.type > FI_AV_TABLE) {
    refuse(FI_EINVAL, "fi_av_open: the type is neither FI_AV_MAP nor FI_AV_TABLE");
  }
  fi_av_attr inner_attr = attr;
  inner_attr.flags &= ~abi::kAvEvents;
  inner_attr.type = FI_AV_TABLE;  // Its indices serve for a map too.
  inner_ = open_inner<fid_av>("fi_av_open", fi_av_open, &domain.inner(), &inner_attr);

  set_table(ops, [](fi_ops_av& t) {
    t.insert = Method<&AddressVector::insert>::call;
    t.insertsvc = Method<&AddressVector::insert_service>::call;
    t.insertsym = Method<&AddressVector::insert_symmetric>::call;
    t.remove = Method<&AddressVector::remove>::call;
    t.lookup = Method<&AddressVector::lookup>::call;
    t.av_set = Method<&AddressVector::open_set>::call;
    t.straddr = [](fid_av* av, auto... args) {
      return fi_av_straddr(&object_of<AddressVector>(av).inner(), args...);
    };
  });
  fid = {FI_CLASS_AV, context, fid_ops<AddressVector>()};
}

int AddressVector::bind(::fid* object, std::uint64_t /*flags*/) {
  if (!is_a<EventQueue>(object) || eq_) {
    refuse(FI_EINVAL, "fi_av_bind: an AV takes one EQ of this provider");
  }
  eq_.acquire(object_of<EventQueue>(object));
  return 0;
}

// The insertion is over by now, so the events only say so.
void AddressVector::report(std::span<const fi_addr_t> assigned, int inserted, void* context) {
  for (std::size_t i = 0; i < assigned.size(); ++i) {
    if (assigned[i] != FI_ADDR_NOTAVAIL) continue;
    const fi_eq_err_entry error{&fid, context, i, FI_EADDRNOTAVAIL, FI_EADDRNOTAVAIL, nullptr, 0};
    eq_->write(abi::kAvComplete, &error, sizeof error, abi::kEventIsError);
  }
  const fi_eq_entry entry{&fid, context, static_cast<std::uint64_t>(inserted)};
  eq_->write(abi::kAvComplete, &entry, sizeof entry, 0);
}

template <class Insert>
int AddressVector::record(std::size_t count, fi_addr_t* addresses, std::uint64_t flags,
                          void* context, Insert insert) {
  if (reports_events_ && !eq_) {
    refuse(FI_ENOEQ, "fi_av_insert: an AV opened with FI_EVENT needs an EQ bound");
  }
  if ((flags & ~(FI_MORE | FI_SYNC_ERR)) != 0) {
    refuse(FI_EBADFLAGS, "fi_av_insert: flags {:#x} are not supported", flags);
  }
  std::vector<fi_addr_t> assigned(count, FI_ADDR_NOTAVAIL);
  const int inserted = count == 0 ? 0 : insert(assigned.data());
  check_inner(inserted, "fi_av_insert");
  for (const fi_addr_t address : assigned) {
    if (address == FI_ADDR_NOTAVAIL) continue;
    Entry& entry = entries_[address];
    ++entry.insertions;
    note_replaced(entry.name);
  }
  if (addresses != nullptr) std::ranges::copy(assigned, addresses);
  if (!reports_events_) return inserted;
  report(assigned, inserted, context);
  return 0;
}

int AddressVector::insert(const void* names, std::size_t count, fi_addr_t* addresses,
                          std::uint64_t flags, void* context) {
  if (count > 0) require_argument(names, "fi_av_insert", "addr");
  return record(count, addresses, flags, context, [&](fi_addr_t* out) {
    return fi_av_insert(inner_.get(), names, count, out, flags, context);
  });
}

int AddressVector::insert_service(const char* node, const char* service, fi_addr_t* address,
                                  std::uint64_t flags, void* context) {
  return record(1, address, flags, context, [&](fi_addr_t* out) {
    return fi_av_insertsvc(inner_.get(), node, service, out, flags, context);
  });
}

int AddressVector::insert_symmetric(const char* node, std::size_t nodes, const char* service,
                                    std::size_t services, fi_addr_t* addresses, std::uint64_t flags,
                                    void* context) {
  return record(nodes * services, addresses, flags, context, [&](fi_addr_t* out) {
    return fi_av_insertsym(inner_.get(), node, nodes, service, services, out, flags, context);
  });
}

int AddressVector::remove(fi_addr_t* addresses, std::size_t count, std::uint64_t flags) {
  if (count > 0) require_argument(addresses, "fi_av_remove", "fi_addr");
  for (fi_addr_t address : std::span(addresses, count)) {
    const auto entry = entries_.find(address);
    if (entry == entries_.end()) {
      refuse(FI_EINVAL, "fi_av_remove: address {} is not in the AV", address);
    }
    check_inner(fi_av_remove(inner_.get(), &address, 1, flags), "fi_av_remove");
    if (--entry->second.insertions > 0) continue;
    note_replaced(entry->second.name);
    entries_.erase(entry);
    for (Endpoint* endpoint : endpoints_) endpoint->forget(address);
  }
  return 0;
}

int AddressVector::lookup(fi_addr_t address, void* name, std::size_t* size) {
  require_argument(size, "fi_av_lookup", "addrlen");
  if (!contains(address)) refuse(FI_EINVAL, "fi_av_lookup: address {} is not in the AV", address);
  return fi_av_lookup(inner_.get(), address, name, size);
}

int AddressVector::open_set(fi_av_set_attr* attr, fid_av_set** set, void* context) {
  require_argument(attr, "fi_av_set", "attr");
  require_argument(set, "fi_av_set", "set");
  *set = new AddressSet(*this, *attr, context);
  return 0;
}

std::uint64_t AddressVector::name_of(fi_addr_t address) {
  const auto entry = entries_.find(address);
  if (entry == entries_.end()) return 0;
  std::uint64_t& name = entry->second.name;
  if (name == 0) name = name_at(*inner_, address, domain_->addr_format());
  return name;
}

std::optional<fi_addr_t> AddressVector::find(std::uint64_t name) {
  for (const auto& [address, entry] : entries_) {
    if (name_of(address) == name) return address;
  }
  return std::nullopt;
}

// 0 stands for a name whose digest has never been asked for, and which no endpoint can know.
void AddressVector::note_replaced(std::uint64_t name) const {
  if (name == 0) return;
  for (Endpoint* endpoint : endpoints_) endpoint->note_replaced(name);
}

std::vector<fi_addr_t> AddressVector::addresses_between(fi_addr_t first, fi_addr_t last) const {
  std::vector<fi_addr_t> addresses;
  for (auto entry = entries_.lower_bound(first); entry != entries_.end() && entry->first <= last;
       ++entry) {
    addresses.push_back(entry->first);
  }
  return addresses;
}

}  // namespace sharp::prov
