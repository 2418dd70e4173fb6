#include "mpi/wireup.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "base/launcher.hpp"
#include "base/parse.hpp"

namespace sharp::mpi {
namespace {

std::string broadcast_text(int rank, const Communicator& communicator, const std::string& message) {
  std::array<char, 2048> text{};
  message.copy(text.data(), text.size() - 1);
  check(library().Bcast(text.data(), text.size(), MPI_BYTE, rank, communicator.handle));
  return text.data();
}

// Waits for the requests of one barrier, and warns once if they take long.
struct BarrierWait {
  static constexpr std::chrono::seconds kWarnAfter{10};

  void await(MPI_Request& request) {
    static std::atomic<bool> has_warned = false;
    for (int done = 0; done == 0;) {
      check(library().Test(&request, &done, MPI_STATUS_IGNORE));
      if (!deadline.has_passed() || has_warned.exchange(true)) continue;
      if (!claim_warning(find_launch(read_environment("")), waiting, claim)) continue;
      say(fmt::format(
          "after {} s, rank {} {}; every rank of a job must be started through sharp-run",
          kWarnAfter.count(), rank, waiting));
    }
  }

  int rank;
  const char* waiting;  // Finishes the sentence "after 10 s, rank 0 ...".
  client::Deadline deadline{kWarnAfter};
  Descriptor claim{};
};

}  // namespace

void barrier_in_init(const Communicator& world) {
  const Library& mpi = library();
  int* highest_tag = nullptr;
  int found = 0;
  check(mpi.Comm_get_attr(world.handle, MPI_TAG_UB, static_cast<void*>(&highest_tag), &found));
  MPI_Datatype byte = MPI_BYTE;
  BarrierWait barrier{world.rank, "is still waiting in MPI_Init for another rank's interposer"};
  for (long distance = 1; distance < world.size; distance *= 2) {
    const auto to = static_cast<int>((world.rank + distance) % world.size);
    const auto from = static_cast<int>((world.rank + world.size - distance) % world.size);
    std::array<MPI_Request, 2> requests{};
    check(mpi.Irecv(nullptr, 0, byte, from, *highest_tag, world.handle, &requests.front()));
    check(mpi.Isend(nullptr, 0, byte, to, *highest_tag, world.handle, &requests.back()));
    for (MPI_Request& request : requests) barrier.await(request);
  }
}

void barrier_at_first_collective(const Communicator& communicator) {
  MPI_Request request{};
  check(library().Ibarrier(communicator.handle, &request));
  BarrierWait{communicator.rank,
              "is still waiting in a communicator's first collective, for a rank that is late or "
              "lacks the interposer"}
      .await(request);
}

Survey::Survey(const Communicator& communicator, bool is_open, bool is_busy) {
  std::int64_t host = 0;
  try {
    host = static_cast<std::int64_t>(client::find_host() >> 1);
  } catch (const std::runtime_error&) {  // NOLINT(*-empty-catch): opening the endpoint reports it.
  }
  const char* inner = std::getenv("FI_SHARP_PEER_PROVIDER");  // NOLINT(*-mt-unsafe)
  const bool is_named = inner != nullptr && !trim(inner).empty();
  std::array<std::int64_t, 5> most{is_open ? 1 : 0, is_busy ? 1 : 0, is_named ? 1 : 0, host, -host};
  check(library().Allreduce(MPI_IN_PLACE, most.data(), most.size(), MPI_INT64_T, MPI_MAX,
                            communicator.handle));
  is_any_open = most[0] != 0;
  is_any_busy = most[1] != 0;
  names_inner_provider = most[2] != 0;
  is_one_host = most[3] == -most[4];
}

Wireup::Wireup(const Communicator& communicator, const WireupInfo& own, const std::string& failure)
    : members(static_cast<std::size_t>(communicator.size)) {
  MPI_Datatype byte = MPI_BYTE;
  check(library().Allgather(&own, sizeof own, byte, members.data(), sizeof own, byte,
                            communicator.handle));
  const auto rank_of = [&](auto info) { return static_cast<int>(info - members.begin()); };
  const auto failed = std::ranges::find(members, true, &WireupInfo::has_failed);
  const auto different = std::ranges::find_if(
      members, [&](const WireupInfo& info) { return info.settings != members.front().settings; });
  const auto profiled = std::ranges::find_if(members, [&](const WireupInfo& info) {
    return info.collectives_of_tools != members.front().collectives_of_tools;
  });
  const auto apart = std::ranges::find_if(
      members, [&](const WireupInfo& info) { return info.transport != members.front().transport; });
  if (failed != members.end()) {
    error = fmt::format("the provider cannot start on rank {}: {}", rank_of(failed),
                        broadcast_text(rank_of(failed), communicator, failure));
  } else if (different != members.end()) {
    error = fmt::format(
        "ranks 0 and {} differ in SHARP_MPI_COLLECTIVES, SHARP_MPI_JOIN_AFTER or "
        "FI_SHARP_REPRODUCIBLE",
        rank_of(different));
  } else if (profiled != members.end()) {
    // If a tool on one rank did not pass a call on, the other ranks would wait in the provider.
    error = fmt::format("ranks 0 and {} differ in their PMPI tools", rank_of(profiled));
  } else if (apart != members.end()) {
    error = fmt::format("ranks 0 and {} have no transport in common; set FI_SHARP_PEER_PROVIDER",
                        rank_of(apart));
  }
}

bool Wireup::any(bool WireupInfo::* flag) const {
  return std::ranges::find(members, true, flag) != members.end();
}

std::string vote(const Communicator& communicator, const std::string& failure,
                 const Endpoint& endpoint) {
  const Library& mpi = library();
  const int own = failure.empty() ? communicator.size : communicator.rank;
  int first = 0;
  MPI_Request request{};
  check(mpi.Iallreduce(&own, &first, 1, MPI_INT, MPI_MIN, communicator.handle, &request));
  for (int done = 0; done == 0; endpoint.poll()) {
    check(mpi.Test(&request, &done, MPI_STATUS_IGNORE));
  }
  if (first == communicator.size) return {};
  return fmt::format("rank {} cannot join a group of {}: {}", first, communicator.size,
                     broadcast_text(first, communicator, failure));
}

}  // namespace sharp::mpi
