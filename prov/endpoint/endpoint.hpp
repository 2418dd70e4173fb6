#pragma once

#include <rdma/fi_endpoint.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/findings.hpp"
#include "prov/endpoint/owner_endpoint.hpp"
#include "prov/entry.hpp"
#include "prov/inner/inner_endpoint.hpp"
#include "prov/objects/av.hpp"
#include "prov/objects/cntr.hpp"
#include "prov/objects/cq.hpp"
#include "prov/objects/eq.hpp"

namespace sharp::prov {

// The application's endpoint, and the owner of the collective endpoint. Point-to-point calls go to
// the inner provider (forwarding.hpp), and collective ones to the peer.
class Endpoint final : public OwnerEndpoint, PeerLane::Helper {
 public:
  Endpoint(Domain& domain, const fi_info* info, void* context);
  ~Endpoint() override;

  int bind(::fid* object, std::uint64_t flags) override;
  int control(int command, void* argument) override;
  int join(const void* address, std::uint64_t flags, fid_mc** mc, void* context);

  // For the queues, which hold the lock.
  Polled progress();
  // Whether something can happen that the inner provider's descriptor will not show.
  bool needs_polling() const;
  SleepMode prepare_to_sleep();
  // Safe without the lock.
  bool is_joining() const { return joining_.load(std::memory_order_acquire); }

  ssize_t cancel(void* context);
  // The AV has lost this address.
  void forget(fi_addr_t address);
  // The AV has lost the name with this digest, or has had it inserted again.
  void note_replaced(std::uint64_t name);

  // Adds the findings "provider" and "interface".
  void describe_inner(Findings& findings) const override;

  InnerEndpoint& inner() { return inner_; }
  // For a transfer of the application's. Throws Refusal.
  PointToPoint& begin_transfer(const Transfer& transfer);
  // The tag bits that the application may not use.
  std::uint64_t reserved_tag_bits() const;

 private:
  std::optional<fi_addr_t> find_address(std::uint64_t name) override { return av_->find(name); }
  void disconnect(fi_addr_t address, Loss loss) override;
  std::string describe_route(fi_addr_t address) override;

  void announce_closing() override;
  void install_tables();  // In endpoint_tables.cpp.
  void bind_cq(CompletionQueue& cq, std::uint64_t flags);
  void bind_counter(Counter& counter, std::uint64_t flags);
  std::vector<Poller*> pollers();
  void enable();
  Side& transmit() { return transfers_.side(Direction::send); }
  Side& receive() { return transfers_.side(Direction::receive); }
  Side& side_named_by(const std::uint64_t* flags);
  void wake_thread() const {
    if (thread_ != nullptr) thread_->wake();
  }
  void linger();
  bool should_poll_inner();
  std::optional<IpAddress> liveness_host() const;

  Use<Domain> domain_;
  InfoPtr info_;
  Use<AddressVector> av_;
  Use<EventQueue> eq_;
  std::list<Use<Counter>> counters_;
  std::uint64_t counted_ = 0;  // The operations that have a counter.

  TrackedContexts contexts_;
  PointToPoint transfers_;
  InnerEndpoint inner_;
  InnerEndpoint::CompletionSinks sinks_;
  bool enabled_ = false;

  std::uint32_t polls_ = 0;
  bool has_point_to_point_ = false;  // The application has posted some.
  std::atomic<bool> joining_ = false;
};

// Runs `body` on the Endpoint behind a handle, under its lock.
template <class Handle, class Body>
auto on_endpoint(Handle* handle, Body body) noexcept {
  return guarded([&] {
    auto& endpoint = object_of<Endpoint>(handle);
    const std::scoped_lock lock(endpoint.mutex());
    return body(endpoint);
  });
}

}  // namespace sharp::prov
