#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>

#include "client/client.hpp"
#include "client/owner.hpp"
#include "mpi/group.hpp"
#include "mpi/library.hpp"
#include "mpi/progress.hpp"
#include "mpi/recording.hpp"
#include "mpi/transport.hpp"

namespace sharp::mpi {

// The process's one endpoint, which all communicators share. Its transfers go on MPI, or else on
// an inner provider of libfabric's.
class Endpoint {
 public:
  // `transport` is null for an inner provider. Otherwise it must be shut down before this closes.
  // Throws std::runtime_error.
  Endpoint(Transport* transport, bool has_threads, bool is_one_host);

  const client::Name& name() const { return name_; }
  const sharp_ops_ep& ops() const { return *extension_; }
  fid_ep* ep() const { return ep_; }
  bool has_threads() const { return has_threads_; }

  // All members must call it at about the same time, since a slow one is reported as unreachable.
  // Throws std::runtime_error.
  Group join(std::span<const client::Name> names, std::uint64_t key, MpiProgress mpi);
  // As sharp_ops_ep.subgroup. Throws Failure.
  Group make_subgroup(fi_addr_t parent, std::span<const std::size_t> ranks,
                      std::uint64_t key) const;

  sharp_aggregation aggregation() const {
    sharp_aggregation counts{};
    extension_->aggregation(ep_, &counts);
    return counts;
  }

  // Null if the provider has none to give.
  void* allocate(std::size_t size) const;
  void free(void* memory) const { extension_->free(ep_, memory); }

  // Makes progress. A collective's client::Completion may also become done in any other call on the
  // endpoint, even the one that posts it.
  void poll() const {
    owner_ ? void(owner_->poll(0)) : void(client::deliver_completion(*client_->cq));
  }
  // The same for a hook in MPI's progress loop, and it delivers all the completions that there are.
  // It never yields. It returns false at once if this or another thread is using the endpoint.
  bool poll_in_hook() const;
  void cancel(void* context) const { fi_cancel(&ep_->fid, context); }

 private:
  bool has_threads_;
  fid_ep* ep_ = nullptr;
  const sharp_ops_ep* extension_ = nullptr;
  std::optional<client::Owner> owner_;  // One of these two is open.
  std::optional<client::Client> client_;
  client::Name name_;
  std::optional<Recording> recording_;  // Last, so that it ends before the endpoint closes.
};

}  // namespace sharp::mpi
