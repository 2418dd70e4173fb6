#include "mpi/meeting.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace sharp::mpi {
namespace {

std::string hear_from(int rank, const Communicator& communicator, const std::string& words) {
  std::array<char, 2048> text{};
  words.copy(text.data(), text.size() - 1);
  check(library().Bcast(text.data(), text.size(), MPI_BYTE, rank, communicator.handle));
  return text.data();
}

}  // namespace

Meeting::Meeting(const Communicator& communicator, const Card& own, const std::string& failure)
    : cards(static_cast<std::size_t>(communicator.size)) {
  MPI_Datatype byte = MPI_BYTE;
  check(library().Allgather(&own, sizeof own, byte, cards.data(), sizeof own, byte,
                            communicator.handle));
  const auto rank_of = [&](auto card) { return static_cast<int>(card - cards.begin()); };
  const auto failed = std::ranges::find(cards, true, &Card::has_failed);
  const auto odd = std::ranges::find_if(
      cards, [&](const Card& card) { return card.settings != cards.front().settings; });
  const auto profiled = std::ranges::find_if(cards, [&](const Card& card) {
    return card.collectives_of_tools != cards.front().collectives_of_tools;
  });
  if (failed != cards.end()) {
    obstacle = fmt::format("the provider cannot start on rank {}: {}", rank_of(failed),
                           hear_from(rank_of(failed), communicator, failure));
  } else if (odd != cards.end()) {
    obstacle = fmt::format(
        "ranks 0 and {} differ in SHARP_MPI_COLLECTIVES, SHARP_MPI_JOIN_AFTER or "
        "FI_SHARP_REPRODUCIBLE",
        rank_of(odd));
  } else if (profiled != cards.end()) {
    // A tool that does not pass a call on would take it from the provider on its own rank only.
    obstacle = fmt::format("ranks 0 and {} differ in their PMPI tools", rank_of(profiled));
  }
}

bool Meeting::any(bool Card::* flag) const {
  return std::ranges::find(cards, true, flag) != cards.end();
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
                     hear_from(first, communicator, failure));
}

bool spans_jobs(const Communicator& communicator) {
  const Library& mpi = library();
  if (communicator.handle == mpi.world) return false;
  std::vector<int> ranks(static_cast<std::size_t>(communicator.size));
  std::vector<int> in_world(ranks.size());
  std::iota(ranks.begin(), ranks.end(), 0);
  MPI_Group members{};
  MPI_Group world{};
  check(mpi.Comm_group(communicator.handle, &members));
  check(mpi.Comm_group(mpi.world, &world));
  check(
      mpi.Group_translate_ranks(members, communicator.size, ranks.data(), world, in_world.data()));
  check(mpi.Group_free(&members));
  check(mpi.Group_free(&world));
  return std::ranges::count(in_world, MPI_UNDEFINED) > 0;
}

}  // namespace sharp::mpi
