#include "prov/offload/rxm.hpp"

#include <dlfcn.h>

#include <memory>
#include <string_view>

#include "base/bytes.hpp"
#include "prov/entry.hpp"
#include "prov/provider.hpp"

namespace sharp::prov::offload::rxm {
namespace {

// The beginnings of util_ep, util_av_set and util_coll_mc.
struct PrivateEndpoint {
  fid_ep handle;
  void* domain;
  fid_av* av;
  std::array<void*, 5> between;
  fid_cq* transmit_cq;
};

struct PrivateSet {
  fid_av_set handle;
  void* av;
  const fi_addr_t* members;
  std::size_t count;
};

struct PrivateGroup {
  fid_mc handle;
  PrivateSet* set;
};

// A copy of an object's table, with our close in front of its own.
struct CloseHook : fi_ops {
  fi_ops* original;
  std::function<void()> callback;
};

// No other provider in libfabric uses an offload provider.
bool is_in_rxm(const void* table) {
  Dl_info maker{};
  if (::dladdr(table, &maker) == 0 || maker.dli_fname == nullptr) return false;
  std::string_view file = maker.dli_fname;
  file.remove_prefix(file.rfind('/') + 1);
  return file.starts_with("libfabric") || file.starts_with("librxm-fi");
}

}  // namespace

bool made(const fid_eq& eq) {
  return is_in_rxm(eq.fid.ops);
}

// rxm's domain is only half made when it opens ours, and `mr` is the one table that it has by then.
bool made(const fid_domain& domain) {
  return is_in_rxm(domain.mr);
}

bool will_offload(fi_collective_op collective) {
  if (const std::uint32_t version = fi_version(); !is_known(version)) {
    warn_once(
        fmt::format("off_sharp knows the ofi_rxm of libfabric 1.18 to 2.6, and this is {}.{}; it "
                    "offloads nothing. FI_PROVIDER=sharp does not depend on the release",
                    FI_MAJOR(version), FI_MINOR(version)));
    return false;
  }
  return collective == FI_BARRIER || collective == FI_ALLREDUCE || collective == FI_ALLGATHER ||
         collective == FI_SCATTER || collective == FI_BROADCAST;
}

fid_av* address_vector(const fid_ep& endpoint) {
  return reinterpret_cast<const PrivateEndpoint&>(endpoint).av;
}

fid_cq* transmit_cq(const fid_ep& endpoint) {
  return reinterpret_cast<const PrivateEndpoint&>(endpoint).transmit_cq;
}

// It is in the same allocation, behind a util_cq whose size varies. Remembering the ones that rxm
// has shown us would not do, since we never hear of their closing.
fid_peer_cq* peer_of(fid_cq& cq, const fi_ops_cq_owner* ops) {
  constexpr std::size_t kFurthest = 2048;
  for (std::size_t offset = sizeof cq; offset < kFurthest; offset += sizeof(void*)) {
    auto* candidate = reinterpret_cast<fid_peer_cq*>(reinterpret_cast<std::byte*>(&cq) + offset);
    if (candidate->fid.fclass == FI_CLASS_PEER_CQ && candidate->owner_ops == ops) return candidate;
  }
  return nullptr;
}

GroupView::GroupView(fi_addr_t coll_addr) {
  auto& group = *reinterpret_cast<PrivateGroup*>(coll_addr);  // NOLINT(*-int-to-ptr)
  members = {group.set->members, group.set->count};
  is_joined = group.handle.fid.fclass == FI_CLASS_MC;
  home = is_joined ? &group.handle.fid : &group.set->handle.fid;
}

void before_close(fid& object, std::function<void()> callback) {
  auto hook = std::make_unique<CloseHook>(CloseHook{{}, object.ops, std::move(callback)});
  copy_bytes(static_cast<fi_ops*>(hook.get()), {reinterpret_cast<const std::byte*>(object.ops),
                                                std::min(object.ops->size, sizeof(fi_ops))});
  hook->size = sizeof(fi_ops);
  hook->close = [](fid* self) {
    const std::unique_ptr<CloseHook> own(static_cast<CloseHook*>(self->ops));
    self->ops = own->original;
    guarded([&] { return own->callback(), 0; });
    return fi_close(self);
  };
  object.ops = hook.release();
}

}  // namespace sharp::prov::offload::rxm
