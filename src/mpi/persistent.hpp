#pragma once

#include <atomic>
#include <cstddef>

#include "mpi/communicators.hpp"
#include "mpi/lifetimes.hpp"

// Persistent collectives. The program's request is a persistent receive of an empty message, which
// this process sends to itself when the collective ends. So only the calls that start or free a
// request need wrappers.
namespace sharp::mpi {

// `prepared` is for `group`, which no other call uses: ranks may start their requests in any order.
// Throws Failure or Reported.
void make_persistent(CallCache::Entry prepared, Group group, MPI_Comm comm, MPI_Request* request);

// Notes a request of MPI's own, so that its starts are counted.
void note_handed_back(MPI_Request request, Function function, Outcome outcome) noexcept;

// How many requests those two know of.
// NOLINTNEXTLINE(*-non-const-global-variables)
inline constinit std::atomic<std::size_t> persistent_requests = 0;
inline bool has_persistent_requests() {
  return persistent_requests.load(std::memory_order_relaxed) != 0;
}

// MPI_Start and MPI_Startall, and MPI_Request_free.
int start_requests(int count, const MPI_Request* requests, const PassOn& pass_on) noexcept;
int free_request(const MPI_Request* request, const PassOn& pass_on) noexcept;

}  // namespace sharp::mpi
