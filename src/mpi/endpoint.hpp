#pragma once

#include <array>
#include <memory>
#include <optional>
#include <span>

#include "client/client.hpp"
#include "client/owner.hpp"
#include "mpi/cached_call.hpp"
#include "mpi/library.hpp"
#include "mpi/progress.hpp"
#include "mpi/transport.hpp"

namespace sharp::mpi {

struct Group : client::Group {
  // The latest call of each kind that could be cached, once there is any.
  std::unique_ptr<std::array<CachedCall, kCollectives>> cached{};
};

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

  // All members must call it at about the same time, since a slow one is reported as unreachable.
  // Throws std::runtime_error.
  Group join(std::span<const client::Name> names, std::uint64_t key, MpiProgress mpi);

  // These throw Failure or Reported. The second returns false, and does nothing, if the buffers
  // overlap and the call is not in place.
  Prepared prepare(Collective kind, const sharp_call& call, bool is_in_place) const;
  [[gnu::always_inline]] bool run(Collective kind, const sharp_prepared& prepared,
                                  const void* input, void* output, const auto& communicator) {
    client::Completion completion;
    const int result = extension_->post(ep_, &prepared, input, output, completion.context());
    if (result == -FI_EADDRINUSE) return false;
    if (result != 0) await(kind, result, completion, communicator.progress());
    return true;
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
  void await(Collective kind, int posted, client::Completion& completion, MpiProgress mpi) const;

  fid_ep* ep_ = nullptr;
  const sharp_ops_ep* extension_ = nullptr;
  std::optional<client::Owner> owner_;  // One of these two is open.
  std::optional<client::Client> client_;
  client::Name name_;
};

}  // namespace sharp::mpi
