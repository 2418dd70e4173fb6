// The entry points of <sharp/owner.h>.

#include <sharp/owner.h>

#include <cstdio>
#include <typeinfo>

#include "base/digest.hpp"
#include "base/parse.hpp"
#include "prov/owner/transport_endpoint.hpp"
#include "prov/provider.hpp"

namespace sharp::prov {
namespace {

TransportEndpoint& transport_endpoint_of(fid_ep* handle, const char* call) {
  if (handle != nullptr && is_a<OwnerEndpoint>(&handle->fid)) {
    auto& endpoint = object_of<OwnerEndpoint>(handle);
    if (typeid(endpoint) == typeid(TransportEndpoint)) return object_of<TransportEndpoint>(handle);
  }
  refuse(FI_EINVAL, "{}: ep is not from sharp_owner_open", call);
}

void check_owner(const sharp_owner* owner) {
  constexpr const char* kCall = "sharp_owner_open";
  require_argument(owner, kCall, "owner");
  if (owner->size < sizeof *owner) refuse(FI_EINVAL, "{}: owner.size is too small", kCall);
  if ((owner->flags & ~(SHARP_OWNER_THREADS | SHARP_OWNER_ONE_HOST)) != 0) {
    refuse(FI_EBADFLAGS, "{}: flags {:#x} are not supported", kCall, owner->flags);
  }
  require_argument(owner->name, kCall, "owner.name");
  require_argument(owner->send, kCall, "owner.send");
  require_argument(owner->receive, kCall, "owner.receive");
  require_argument(owner->cancel, kCall, "owner.cancel");
  require_argument(owner->poll, kCall, "owner.poll");
  require_argument(owner->complete, kCall, "owner.complete");
}

}  // namespace
}  // namespace sharp::prov

[[gnu::visibility("default")]] std::uint64_t sharp_owner_host() try {
  using namespace sharp;
  const Environment set = prov::platform().environment("FI_SHARP_HOST_ID");
  const std::string_view given = set.empty() ? "" : trim(set.begin()->second);
  return Digest().add(given).add(prov::platform().host_identity()).value() | 1;
} catch (const std::exception&) {
  return 1;
}

[[gnu::visibility("default")]] int sharp_owner_open(const sharp_owner* owner, fid_ep** ep,
                                                    char* why, std::size_t why_size) {
  using namespace sharp::prov;
  try {
    check_owner(owner);
    require_argument(ep, "sharp_owner_open", "ep");
    *ep = new TransportEndpoint(*owner, current_settings());
    return 0;
  } catch (const std::exception& error) {
    if (why != nullptr) static_cast<void>(std::snprintf(why, why_size, "%s", error.what()));
    return report_exception();
  }
}

[[gnu::visibility("default")]] int sharp_owner_join(fid_ep* ep, const sharp_member* members,
                                                    std::size_t count, const void* key,
                                                    std::size_t key_size, fid_mc** mc,
                                                    void* context) {
  using namespace sharp::prov;
  return guarded([&] {
    constexpr const char* kCall = "sharp_owner_join";
    TransportEndpoint& endpoint = transport_endpoint_of(ep, kCall);
    require_argument(members, kCall, "members");
    require_argument(mc, kCall, "mc");
    if (key_size > 0) require_argument(key, kCall, "key");
    const std::scoped_lock lock(endpoint.mutex());
    *mc = &endpoint.join({members, count}, {static_cast<const std::byte*>(key), key_size}, context);
    return 0;
  });
}

[[gnu::visibility("default")]] int sharp_owner_poll(fid_ep* ep, std::uint64_t flags) {
  using namespace sharp::prov;
  return guarded([&] {
    constexpr const char* kCall = "sharp_owner_poll";
    if ((flags & ~SHARP_POLL_NESTED) != 0) {
      refuse(FI_EBADFLAGS, "{}: flags {:#x} are not supported", kCall, flags);
    }
    return transport_endpoint_of(ep, kCall).poll(flags);
  });
}
