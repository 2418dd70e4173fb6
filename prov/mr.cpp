#include "prov/mr.hpp"

#include <span>

#include "prov/abi.hpp"
#include "prov/attributes.hpp"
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

fi_ops_mr* MemoryRegion::domain_ops() {
  static constinit fi_ops_mr table = [] {
    auto t = sized_table<fi_ops_mr>();
    t.reg = Function<register_buffer>::call;
    t.regv = Function<register_vector>::call;
    t.regattr = Function<register_attr>::call;
    return t;
  }();
  return &table;
}

// fi_mr(3) has the key ignored unless remote access is asked for.
MemoryRegion::MemoryRegion(Domain& domain, const fi_mr_attr& attr, std::uint64_t flags)
    : fid_mr{},
      domain_(domain),
      holds_key_((attr.access & (FI_REMOTE_READ | FI_REMOTE_WRITE)) != 0) {
  if (flags != 0) refuse(FI_EBADFLAGS, "fi_mr_reg: flags {:#x} are not supported", flags);
  if (attr.mr_iov == nullptr || attr.iov_count == 0 || attr.iov_count > kMaxRegionIovs) {
    refuse(FI_EINVAL, "fi_mr_reg: a region takes 1 to {} buffers", kMaxRegionIovs);
  }
  for (const iovec& buffer : std::span(attr.mr_iov, attr.iov_count)) {
    if (buffer.iov_len > 0) require_argument(buffer.iov_base, "fi_mr_reg", "the buffer");
    promises_.emplace_back(domain.stable_memory(),
                           Bytes(static_cast<const std::byte*>(buffer.iov_base), buffer.iov_len));
  }
  if (holds_key_ && !domain.keys().insert(attr.requested_key).second) {
    refuse(FI_ENOKEY, "fi_mr_reg: key {:#x} is in use", attr.requested_key);
  }

  static constinit fi_ops table = closable<MemoryRegion>();
  fid = {FI_CLASS_MR, attr.context, &table};
  mem_desc = this;
  key = attr.requested_key;

  Tracer& tracer = domain.tracer();
  if (!tracer.is_on()) return;
  for (const iovec& buffer : std::span(attr.mr_iov, attr.iov_count)) {
    records_.push_back(tracer.begin(SHARP_TRACE_REGISTRATION, tracer.now(), [&](Record& record) {
      record.as.registration = {reinterpret_cast<std::uintptr_t>(buffer.iov_base), buffer.iov_len,
                                key, SHARP_LANE_PEER, code(holds_key_)};
    }));
  }
}

int MemoryRegion::close() {
  if (holds_key_) domain_->keys().erase(key);
  delete this;
  return 0;
}

}  // namespace sharp::prov
