#pragma once

#include <array>
#include <memory>
#include <span>

#include "client/client.hpp"
#include "mpi/cached_call.hpp"
#include "mpi/group.hpp"
#include "mpi/library.hpp"
#include "mpi/progress.hpp"

namespace sharp::mpi {

// The process's one endpoint, which all communicators share. No lock is held while MPI is called.
class Endpoint {
 public:
  // Throws std::runtime_error.
  explicit Endpoint(bool has_threads);

  client::Name name() const { return client_.name(); }

  // All members must call it at about the same time, since a slow one is reported as unreachable.
  // Throws std::runtime_error.
  Group join(std::span<const client::Name> names, std::uint64_t key, MpiProgress mpi);
  // As sharp_ops_ep.subgroup. Throws Failure.
  Group make_subgroup(fi_addr_t parent, std::span<const std::size_t> ranks,
                      std::uint64_t key) const;

  // These throw Failure or Reported. The second returns false, and does nothing, if the buffers
  // overlap and the call is not in place.
  Prepared prepare(Collective kind, const sharp_call& call, bool is_in_place) const;
  [[gnu::always_inline]] bool run(Collective kind, const sharp_prepared& prepared,
                                  const void* input, void* output, const auto& communicator) {
    client::Completion completion;
    const int result =
        extension_->post(client_.ep.get(), &prepared, input, output, completion.context());
    if (result == -FI_EADDRINUSE) return false;
    if (result != 0) await(kind, result, completion, communicator.progress());
    return true;
  }

  // Null if the provider has none to give.
  void* allocate(std::size_t size) const;
  void free(void* memory) const { extension_->free(client_.ep.get(), memory); }

  void poll() const { client::deliver_completion(*client_.cq); }

 private:
  void await(Collective kind, int posted, client::Completion& completion, MpiProgress mpi) const;

  client::Client client_;
  const sharp_ops_ep* extension_;
};

}  // namespace sharp::mpi
