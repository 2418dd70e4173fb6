#pragma once

#include <sharp/trace.h>

#include <array>
#include <cstdint>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "base/non_movable.hpp"
#include "mpi/job_ranks.hpp"

namespace sharp::mpi {

// A send, a receive or a collective, as a recorded call that waits for it sees it. If it has
// neither `peer` nor `members`, its peers are unknown.
struct Awaited {
  enum class Kind : std::uint8_t { unknown, nothing, send, receive, collective };
  static constexpr std::size_t kKinds = 5;

  Kind kind = Kind::unknown;
  std::uint32_t peer = SHARP_TRACE_NO_RANK;
  std::int32_t tag = SHARP_TRACE_NO_TAG;
  std::uint64_t bytes = 0;      // In the buffer of a send or a receive.
  std::uint64_t sequence = 0;   // Of a collective that MPI runs.
  JobRanks::Members members{};  // Of a collective, or of a receive from any source.
};

// What the process has started in MPI, and what its calls wait for. It is safe from any thread.
class Outstanding : NonMovable {
 public:
  JobRanks& ranks() { return ranks_; }

  // For a communicator that is not valid, the peers are unknown.
  Awaited transfer(Awaited::Kind kind, std::uint64_t bytes, int rank, int tag,
                   MPI_Comm comm) noexcept;
  Awaited collective(MPI_Comm comm) noexcept;
  // Gives a collective the next sequence number of its members.
  void number(Awaited& collective);

  void note(MPI_Request request, Awaited awaited) noexcept;
  // It passes over null requests.
  std::vector<Awaited> find(std::span<const MPI_Request> requests);
  // Once MPI has freed a request, another thread may get the same handle at once. So forget() takes
  // a mark from before that call, and keeps what has been noted since.
  std::uint64_t mark();
  void forget(MPI_Request request, std::uint64_t mark) noexcept;

  // The fields of a record that follow from what its call waits for. `peers` gets their list,
  // unless there is just one.
  sharp_trace_mpi describe(std::span<const Awaited> awaited, std::string& peers);

 private:
  struct Entry {
    Awaited awaited;
    std::uint64_t number = 0;
  };

  std::size_t& count_of(Awaited::Kind kind) { return counts_[static_cast<std::size_t>(kind)]; }
  void remove(MPI_Request request, std::uint64_t mark);

  JobRanks ranks_;
  MPI_Request no_request_ = MPI_REQUEST_NULL;
  std::mutex mutex_;
  std::unordered_map<std::string, std::uint64_t> sequences_;  // By list of members.
  std::unordered_map<MPI_Request, Entry> requests_;
  std::uint64_t noted_ = 0;
  std::array<std::size_t, Awaited::kKinds> counts_{};  // Of `requests_`, by kind.
};

}  // namespace sharp::mpi
