#pragma once

#include <memory>
#include <mutex>
#include <span>
#include <string_view>
#include <vector>

#include "client.hpp"
#include "completion.hpp"
#include "mpi/habits.hpp"
#include "mpi/kind.hpp"
#include "mpi/library.hpp"

namespace sharp::mpi {

// Keeps MPI's own transfers moving while a rank waits for the provider. Another rank may be unable
// to reach the collective until this one has taken its synchronous send.
class MpiProgress {
 public:
  MpiProgress(MPI_Comm comm, int other_rank) : comm_(comm), source_(other_rank) {}

  void after_idle_poll() {
    if (++polls_ % kPollsPerProbe == 0) [[unlikely]] {
      probe();
    }
  }

 private:
  // More than the provider spins before it yields. A probe may yield too, and would otherwise keep
  // the provider from learning that its core is crowded.
  static constexpr unsigned kPollsPerProbe = 512;
  static constexpr int kHighestTag = 32767;  // That every MPI allows.

  void probe();

  MPI_Comm comm_;
  int source_;
  int tag_ = kHighestTag;
  unsigned polls_ = 0;
};

struct Group {
  tools::Open<fid_mc> handle;
  std::vector<fi_addr_t> members;    // By rank.
  std::unique_ptr<Habits> habits{};  // Once it has any.
};

// The process's one endpoint, which all communicators share. No lock is held while MPI is called.
class Endpoint {
 public:
  // Throws std::runtime_error.
  explicit Endpoint(bool has_threads);

  tools::Name name() const { return client_.name(); }

  // All members must be about to call it, so that one that takes long can count as unreachable.
  // Throws std::runtime_error.
  Group join(std::span<const std::string_view> names, std::uint64_t key, MpiProgress mpi);

  // Throws Failure.
  [[gnu::always_inline]] void run(Kind kind, sharp_call& call, MpiProgress mpi) {
    tools::Completion completion;
    call.context = completion.context();
    const int result = extension_->run(client_.ep.get(), &call);
    call.context = nullptr;
    if (result != 0) await(kind, result, completion, mpi);
  }

  // Null if the provider has none to give.
  void* allocate(std::size_t size) const;
  void free(void* memory) const { extension_->free(client_.ep.get(), memory); }

  void poll() const { tools::deliver_completion(*client_.cq); }

 private:
  void await(Kind kind, int posted, tools::Completion& completion, MpiProgress mpi) const;

  tools::Client client_;
  const sharp_ops_ep* extension_;
  std::mutex mutex_;  // For the AV and the EQ.
};

}  // namespace sharp::mpi
