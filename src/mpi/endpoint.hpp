#pragma once

#include <memory>
#include <span>

#include "client/client.hpp"
#include "mpi/habits.hpp"
#include "mpi/kind.hpp"
#include "mpi/library.hpp"
#include "mpi/progress.hpp"

namespace sharp::mpi {

struct Group : client::Group {
  std::unique_ptr<Habits> habits{};  // Once it has any.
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

  // Throws Failure or Reported.
  [[gnu::always_inline]] void run(Kind kind, sharp_call& call, MpiProgress mpi) {
    client::Completion completion;
    call.context = completion.context();
    const int result = extension_->run(client_.ep.get(), &call);
    call.context = nullptr;
    if (result != 0) await(kind, result, completion, mpi);
  }

  // Null if the provider has none to give.
  void* allocate(std::size_t size) const;
  void free(void* memory) const { extension_->free(client_.ep.get(), memory); }

  void poll() const { client::deliver_completion(*client_.cq); }

 private:
  void await(Kind kind, int posted, client::Completion& completion, MpiProgress mpi) const;

  client::Client client_;
  const sharp_ops_ep* extension_;
};

}  // namespace sharp::mpi
