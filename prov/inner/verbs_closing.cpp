#include "prov/inner/verbs_closing.hpp"

#include <rdma/fi_cm.h>
#include <rdma/fi_rma.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <optional>
#include <utility>

#include "base/non_movable.hpp"
#include "prov/inner/function_table.hpp"

namespace sharp::prov {
namespace {

class GuardedCq;

// A completion does not name its endpoint. But rxm gives every operation an fi_context for the
// provider's use, and verbs has no use for it, so the endpoint is noted there. One context may
// serve for both kinds of operation, and with a shared receive queue not on the same endpoint.
class GuardedEndpoint : NonMovable {
 public:
  explicit GuardedEndpoint(fid_ep& endpoint)
      : endpoint_(&endpoint),
        fid_(*this, endpoint.fid.ops),
        msg_(*this, endpoint.msg),
        rma_(*this, endpoint.rma) {
    fid_.bind = bind;
    fid_.close = close;
    msg_.recv = receive;
    rma_.readv = transfer_vector<&fi_ops_rma::readv>;
    rma_.writev = transfer_vector<&fi_ops_rma::writev>;
    rma_.readmsg = transfer_message<&fi_ops_rma::readmsg>;
    rma_.writemsg = transfer_message<&fi_ops_rma::writemsg>;
    endpoint.fid.ops = &fid_;
    endpoint.msg = &msg_;
    endpoint.rma = &rma_;
  }

  bool is_freed() const { return endpoint_ == nullptr; }

  int free() {
    fid_ep& endpoint = *std::exchange(endpoint_, nullptr);
    endpoint.msg = msg_.original;  // verbs has allocated it.
    return fid_.original->close(&endpoint.fid);
  }

  // Whether this is one of its receives or RMAs. A send's completion makes rxm post nothing.
  bool has_posted(const fi_cq_msg_entry& entry) const {
    const auto* context = static_cast<const fi_context*>(entry.op_context);
    if (context == nullptr) return false;
    if ((entry.flags & (FI_RECV | FI_REMOTE_WRITE)) != 0) {
      return context->internal[kReceive] == this;
    }
    return (entry.flags & (FI_READ | FI_WRITE)) != 0 && context->internal[kRma] == this;
  }

  std::unique_ptr<GuardedEndpoint> closed_before;

 private:
  template <class Functions>
  using Table = FunctionTable<GuardedEndpoint, Functions>;

  static constexpr std::size_t kReceive = 0;
  static constexpr std::size_t kRma = 1;

  static GuardedEndpoint& of(const fid& endpoint) { return *Table<fi_ops>::of(endpoint.ops).owner; }

  static GuardedEndpoint& note(const fid_ep& endpoint, void* context, std::size_t kind) {
    GuardedEndpoint& self = of(endpoint.fid);
    if (context != nullptr) static_cast<fi_context*>(context)->internal[kind] = &self;
    return self;
  }

  static ssize_t receive(fid_ep* endpoint, void* buffer, std::size_t size, void* desc,
                         fi_addr_t source, void* context) {
    const GuardedEndpoint& self = note(*endpoint, context, kReceive);
    // A new receive could make rxm queue credits on the connection, which it is about to free.
    if (self.is_closed_) return -FI_EAGAIN;
    return self.msg_.original->recv(endpoint, buffer, size, desc, source, context);
  }

  template <auto kFunction>
  static ssize_t transfer_vector(fid_ep* endpoint, const iovec* parts, void** descs,
                                 std::size_t count, fi_addr_t peer, std::uint64_t address,
                                 std::uint64_t key, void* context) {
    const auto function = note(*endpoint, context, kRma).rma_.original->*kFunction;
    return function(endpoint, parts, descs, count, peer, address, key, context);
  }

  template <auto kFunction>
  static ssize_t transfer_message(fid_ep* endpoint, const fi_msg_rma* message,
                                  std::uint64_t flags) {
    const auto function = note(*endpoint, message->context, kRma).rma_.original->*kFunction;
    return function(endpoint, message, flags);
  }

  static int bind(fid* endpoint, fid* other, std::uint64_t flags);
  static int close(fid* endpoint);

  fid_ep* endpoint_;
  Table<fi_ops> fid_;
  Table<fi_ops_msg> msg_;
  Table<fi_ops_rma> rma_;
  GuardedCq* cq_ = nullptr;
  bool is_closed_ = false;
};

// Each endpoint of rxm has one CQ, and uses it and its connections under one lock.
class GuardedCq : NonMovable {
 public:
  explicit GuardedCq(fid_cq& cq) : fid_(*this, cq.fid.ops), calls_(*this, cq.ops) {
    fid_.close = close;
    calls_.read = read;
    calls_.readerr = read_error;
    cq.fid.ops = &fid_;
    cq.ops = &calls_;
  }

  static GuardedCq& of(const fid& cq) { return *Table<fi_ops>::of(cq.ops).owner; }

  // Keeps a closed endpoint until none of its completions is left.
  void adopt(std::unique_ptr<GuardedEndpoint> endpoint) {
    endpoint->closed_before = std::move(closed_);
    closed_ = std::move(endpoint);
  }

 private:
  template <class Functions>
  using Table = FunctionTable<GuardedCq, Functions>;

  // Returns whether there was any.
  bool free_endpoints() {
    bool has_freed = false;
    for (auto* each = closed_.get(); each != nullptr; each = each->closed_before.get()) {
      if (each->is_freed()) continue;
      each->free();
      has_freed = true;
    }
    return has_freed;
  }

  bool is_late(const fi_cq_msg_entry& entry) const {
    for (const auto* each = closed_.get(); each != nullptr; each = each->closed_before.get()) {
      if (each->is_freed() && each->has_posted(entry)) return true;
    }
    return false;
  }

  static ssize_t read(fid_cq* cq, void* entries, std::size_t count) {
    GuardedCq& self = of(cq->fid);
    if (!self.closed_) return self.calls_.original->read(cq, entries, count);
    if (self.late_) return -FI_EAVAIL;

    ssize_t result = 0;
    do {  // Freeing an endpoint cancels its operations, which adds to the CQ.
      result = self.calls_.original->read(cq, entries, std::min<std::size_t>(count, 1));
    } while (result == -FI_EAGAIN && self.free_endpoints());
    if (result == -FI_EAGAIN) self.closed_.reset();

    const auto* entry = static_cast<const fi_cq_msg_entry*>(entries);
    if (result != 1 || !self.is_late(*entry)) return result;
    self.late_ = *entry;
    return -FI_EAVAIL;
  }

  static ssize_t read_error(fid_cq* cq, fi_cq_err_entry* entry, std::uint64_t flags) {
    GuardedCq& self = of(cq->fid);
    if (!self.late_) return self.calls_.original->readerr(cq, entry, flags);
    entry->op_context = self.late_->op_context;
    entry->flags = self.late_->flags;
    entry->err = FI_ECANCELED;
    self.late_.reset();
    return 1;
  }

  static int close(fid* cq) {
    GuardedCq& self = of(*cq);
    self.free_endpoints();
    const int result = self.fid_.original->close(cq);
    if (result == 0) delete &self;
    return result;
  }

  Table<fi_ops> fid_;
  Table<fi_ops_cq> calls_;
  std::unique_ptr<GuardedEndpoint> closed_;  // The last of a list.
  std::optional<fi_cq_msg_entry> late_;      // Waits for fi_cq_readerr.
};

int GuardedEndpoint::bind(fid* endpoint, fid* other, std::uint64_t flags) {
  GuardedEndpoint& self = of(*endpoint);
  const int result = self.fid_.original->bind(endpoint, other, flags);
  if (result == 0 && other->fclass == FI_CLASS_CQ) self.cq_ = &GuardedCq::of(*other);
  return result;
}

int GuardedEndpoint::close(fid* endpoint) {
  std::unique_ptr<GuardedEndpoint> self(&of(*endpoint));
  GuardedCq* cq = self->cq_;
  if (cq == nullptr) return self->free();
  self->is_closed_ = true;
  // fi_shutdown fails if there has never been a connection.
  const int result = fi_shutdown(self->endpoint_, 0) == 0 ? 0 : self->free();
  cq->adopt(std::move(self));
  return result;
}

template <class Guard>
int guard_or_close(auto& object) {
  if (new (std::nothrow) Guard(object) != nullptr) return 0;  // The object's fi_close deletes it.
  fi_close(&object.fid);
  return -FI_ENOMEM;
}

}  // namespace

int guard_verbs_cq(fid_cq& cq) noexcept {
  return guard_or_close<GuardedCq>(cq);
}

int guard_verbs_endpoint(fid_ep& endpoint) noexcept {
  return guard_or_close<GuardedEndpoint>(endpoint);
}

}  // namespace sharp::prov
