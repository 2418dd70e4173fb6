#include "prov/objects/mr.hpp"

#include <span>

#include "prov/attributes.hpp"
#include "prov/endpoint/endpoint.hpp"
#include "prov/entry.hpp"

namespace sharp::prov {
namespace {

int register_attr(fid* handle, const fi_mr_attr* attr, std::uint64_t flags, fid_mr** mr) {
  require_argument(attr, "fi_mr_regattr", "attr");
  require_argument(mr, "fi_mr_reg", "mr");
  auto& domain = object_of<Domain>(handle);
  // The attributes of callers before 1.10 end before `iface`.
  if (domain.fabric().api_version >= FI_VERSION(1, 10) && attr->iface != FI_HMEM_SYSTEM) {
    refuse(FI_ENOSYS, "fi_mr_regattr: only host memory is supported");
  }
  const std::scoped_lock lock(*domain.lock());
  *mr = new MemoryRegion(domain, *attr, flags);
  return 0;
}

int register_vector(fid* domain, const iovec* iov, std::size_t count, std::uint64_t access,
                    std::uint64_t offset, std::uint64_t key, std::uint64_t flags, fid_mr** mr,
                    void* context) {
  fi_mr_attr attr{};
  attr.mr_iov = iov;
  attr.iov_count = count;
  attr.access = access;
  attr.offset = offset;
  attr.requested_key = key;
  attr.context = context;
  return register_attr(domain, &attr, flags, mr);
}

int register_buffer(fid* domain, const void* buffer, std::size_t size, std::uint64_t access,
                    std::uint64_t offset, std::uint64_t key, std::uint64_t flags, fid_mr** mr,
                    void* context) {
  const iovec iov{const_cast<void*>(buffer), size};  // NOLINT(*-const-cast)
  return register_vector(domain, &iov, 1, access, offset, key, flags, mr, context);
}

}  // namespace

void MemoryRegion::install_table(fid_domain& domain) {
  set_table(domain.mr, [](fi_ops_mr& t) {
    t.reg = Function<register_buffer>::call;
    t.regv = Function<register_vector>::call;
    t.regattr = Function<register_attr>::call;
  });
}

// fi_mr(3) has the key ignored unless remote access is asked for.
MemoryRegion::MemoryRegion(Domain& domain, const fi_mr_attr& attr, std::uint64_t flags)
    : domain_(domain) {
  if ((flags & ~FI_RMA_EVENT) != 0) {
    refuse(FI_EBADFLAGS, "fi_mr_reg: flags {:#x} are not supported", flags);
  }
  if (attr.mr_iov == nullptr || attr.iov_count == 0 || attr.iov_count > kMaxRegionIovs) {
    refuse(FI_EINVAL, "fi_mr_reg: a region takes 1 to {} buffers", kMaxRegionIovs);
  }
  for (const iovec& buffer : std::span(attr.mr_iov, attr.iov_count)) {
    if (buffer.iov_len > 0) require_argument(buffer.iov_base, "fi_mr_reg", "the buffer");
    promises_.emplace_back(domain.stable_memory(),
                           Bytes(static_cast<const std::byte*>(buffer.iov_base), buffer.iov_len));
  }

  fid = {FI_CLASS_MR, attr.context, fid_ops<MemoryRegion>()};
  mem_desc = this;
  key = attr.requested_key;

  const bool is_remote = (attr.access & (FI_REMOTE_READ | FI_REMOTE_WRITE)) != 0;
  if (is_remote && domain.allows_remote_access()) {
    inner_ = open_inner<fid_mr>("fi_mr_reg", [&](auto out, void* /*context*/) {
      return fi_mr_regv(&domain.inner(), attr.mr_iov, attr.iov_count, attr.access & ~FI_COLLECTIVE,
                        attr.offset, key, flags, out, attr.context);
    });
    key = fi_mr_key(inner_.get());
  } else if (is_remote) {
    if (!domain.keys().insert(key).second) refuse(FI_ENOKEY, "fi_mr_reg: key {:#x} is in use", key);
    holds_key_ = true;
  }
  if (domain.tracer().is_on()) record(attr, is_remote);
}

MemoryRegion::~MemoryRegion() {
  if (holds_key_) domain_->keys().erase(key);
}

void MemoryRegion::record(const fi_mr_attr& attr, bool is_remote) {
  Tracer& tracer = domain_->tracer();
  for (const iovec& buffer : std::span(attr.mr_iov, attr.iov_count)) {
    records_.push_back(tracer.begin(SHARP_TRACE_REGISTRATION, tracer.now(), [&](Record& record) {
      record.as.registration = {reinterpret_cast<std::uintptr_t>(buffer.iov_base), buffer.iov_len,
                                key, SHARP_LANE_PEER, code(is_remote)};
    }));
  }
}

int MemoryRegion::bind(::fid* object, std::uint64_t flags) {
  if (object != nullptr && object->fclass == FI_CLASS_EP) {
    // Otherwise a region serves all endpoints without being bound to any.
    if (!inner_ || !domain_->binds_regions()) return 0;
    auto* endpoint = is_a<OwnerEndpoint>(object)
                         ? dynamic_cast<Endpoint*>(&object_of<OwnerEndpoint>(object))
                         : nullptr;
    if (endpoint == nullptr) refuse(FI_EINVAL, "fi_mr_bind: the endpoint is another provider's");
    check_inner(fi_mr_bind(inner_.get(), &endpoint->inner().get()->fid, flags), "fi_mr_bind");
    return 0;
  }
  if (!is_a<Counter>(object) || !inner_) {
    refuse(FI_EINVAL, "fi_mr_bind: it takes a counter, and a region with remote access");
  }
  Counter& counter = object_of<Counter>(object);
  check_inner(fi_mr_bind(inner_.get(), &counter.inner().fid, flags), "fi_mr_bind");
  counters_.emplace_back(counter);
  return 0;
}

int MemoryRegion::control(int command, void* argument) {
  if (!inner_) return command == FI_ENABLE ? 0 : -FI_ENOSYS;
  const int result = fi_control(&inner_->fid, command, argument);
  key = fi_mr_key(inner_.get());  // cxi gives a region its key when it is enabled.
  return result;
}

}  // namespace sharp::prov
