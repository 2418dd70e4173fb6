#pragma once

#include <rdma/fi_collective.h>
#include <rdma/fi_domain.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <unordered_set>

#include "base/socket_address.hpp"
#include "engine/settings.hpp"
#include "lane/stable_memory.hpp"
#include "prov/inner/verbs_under_rxm.hpp"
#include "prov/objects/fabric.hpp"
#include "prov/ownership.hpp"
#include "prov/wait/progress_thread.hpp"
#include "trace/tracer.hpp"

namespace sharp::prov {

class Domain : public FabricObject<fid_domain>, public Shared {
 public:
  Domain(Fabric& fabric, const fi_info* info, void* context);

  int control(int command, void* argument);
  int open_av(fi_av_attr* attr, fid_av** av, void* context);
  int open_cq(fi_cq_attr* attr, fid_cq** cq, void* context);
  int open_counter(fi_cntr_attr* attr, fid_cntr** counter, void* context);
  int open_poll_set(fi_poll_attr* attr, fid_poll** set);
  int open_endpoint(fi_info* info, fid_ep** ep, void* context);
  int query_atomic(fi_datatype datatype, fi_op op, fi_atomic_attr* attr, std::uint64_t flags) const;

  Fabric& fabric() const { return *fabric_; }
  fid_domain& inner() const { return *inner_domain_; }
  fid_fabric& inner_fabric() const { return *inner_fabric_; }
  bool allows_remote_access() const { return allows_remote_access_; }
  // Whether the inner provider has FI_MR_ENDPOINT.
  bool binds_regions() const { return binds_regions_; }
  // From SHARP_DOMAIN_PREFER_ADDRESS.
  const std::optional<IpAddress>& preferred_address() const { return preferred_address_; }
  // Null under manual progress.
  ProgressThread* progress_thread() const { return progress_thread_.get(); }
  std::uint32_t addr_format() const { return addr_format_; }
  // As they were when the domain was opened, with the inner provider filled in.
  const Settings& settings() const { return settings_; }
  // Shared, since a group may be closed after its endpoint and domain.
  const std::shared_ptr<DomainLock>& lock() const { return lock_; }
  // Those of the open memory regions.
  std::unordered_set<std::uint64_t>& keys() { return keys_; }
  StableMemory& stable_memory() { return stable_memory_; }
  // For memory regions. Each endpoint has its own.
  Tracer& tracer() { return tracer_; }

 private:
  void limit_ports(const char* list);

  Use<Fabric> fabric_;
  Settings settings_;
  Tracer tracer_;
  std::uint32_t addr_format_ = FI_FORMAT_UNSPEC;
  std::shared_ptr<DomainLock> lock_;
  VerbsUnderRxm verbs_under_rxm_;
  Owned<fid_fabric> inner_fabric_;
  Owned<fid_domain> inner_domain_;
  std::unordered_set<std::uint64_t> keys_;
  StableMemory stable_memory_;
  bool allows_remote_access_ = false;
  bool binds_regions_ = false;
  std::optional<IpAddress> preferred_address_;
  std::unique_ptr<ProgressThread> progress_thread_;  // Last, so that it stops first.
};

}  // namespace sharp::prov
