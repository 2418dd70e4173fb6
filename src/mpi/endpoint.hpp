#pragma once

#include <array>
#include <memory>
#include <span>

#include "client/client.hpp"
#include "mpi/call_cache.hpp"
#include "mpi/library.hpp"
#include "mpi/progress.hpp"
#include "mpi/recording.hpp"

namespace sharp::mpi {

using GroupHold = int;
struct Group : client::Group {
  CallCache cached{};
  GroupHold hold() const { return 0; }
};

// The process's one endpoint, which all communicators share. No lock is held while MPI is called.
class Endpoint {
 public:
  // Throws std::runtime_error.
  explicit Endpoint(bool has_threads);

  client::Name name() const { return client_.name(); }

  // All members must call it at about the same time, since a slow one is reported as unreachable.
  // Throws std::runtime_error.
  Group join(std::span<const client::Name> names, std::uint64_t key, MpiProgress mpi);

  const sharp_ops_ep& ops() const { return *extension_; }
  fid_ep* ep() const { return client_.ep.get(); }
  void cancel(void* context) const { fi_cancel(&client_.ep->fid, context); }
  bool poll_in_hook() const {
    poll();
    return true;
  }

  // Null if the provider has none to give.
  void* allocate(std::size_t size) const;
  void free(void* memory) const { extension_->free(client_.ep.get(), memory); }

  void poll() const { client::deliver_completion(*client_.cq); }

 private:
  client::Client client_;
  const sharp_ops_ep* extension_;
  std::optional<Recording> recording_;  // Last, so that it ends before the endpoint closes.
};

}  // namespace sharp::mpi
