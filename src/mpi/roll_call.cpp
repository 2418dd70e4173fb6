#include "mpi/roll_call.hpp"

#include <fmt/core.h>

#include <array>
#include <atomic>
#include <chrono>

#include "base/launcher.hpp"
#include "base/parse.hpp"

namespace sharp::mpi {
namespace {

class RollCall {
 public:
  // `waiting` finishes the sentence "after 10 s, rank 0 ...".
  RollCall(int rank, const char* waiting) : rank_(rank), waiting_(waiting) {}

  void await(MPI_Request& request) {
    static std::atomic<bool> has_warned = false;
    for (int done = 0; done == 0;) {
      check(library().Test(&request, &done, MPI_STATUS_IGNORE));
      if (Clock::now() < deadline_ || has_warned.exchange(true)) continue;
      if (claim_warning(find_launch(read_environment("")), waiting_, claim_)) {
        say(
            fmt::format("after {} s, rank {} {}; every rank of a job must be started through "
                        "sharp-run",
                        kWarnAfter.count(), rank_, waiting_));
      }
    }
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr std::chrono::seconds kWarnAfter{10};

  int rank_;
  const char* waiting_;
  Clock::time_point deadline_ = Clock::now() + kWarnAfter;
  Descriptor claim_;
};

}  // namespace

void call_roll_in_init(const Communicator& world) {
  const Library& mpi = library();
  int* highest_tag = nullptr;
  int found = 0;
  check(mpi.Comm_get_attr(world.handle, MPI_TAG_UB, static_cast<void*>(&highest_tag), &found));
  MPI_Datatype byte = MPI_BYTE;
  RollCall roll(world.rank, "is still waiting in MPI_Init for another rank's interposer");
  for (long distance = 1; distance < world.size; distance *= 2) {
    const auto to = static_cast<int>((world.rank + distance) % world.size);
    const auto from = static_cast<int>((world.rank + world.size - distance) % world.size);
    std::array<MPI_Request, 2> requests{};
    check(mpi.Irecv(nullptr, 0, byte, from, *highest_tag, world.handle, &requests.front()));
    check(mpi.Isend(nullptr, 0, byte, to, *highest_tag, world.handle, &requests.back()));
    for (MPI_Request& request : requests) roll.await(request);
  }
}

void call_roll_at_collective(const Communicator& communicator) {
  MPI_Request request{};
  check(library().Ibarrier(communicator.handle, &request));
  RollCall(communicator.rank,
           "is still waiting in a communicator's first collective, for a rank that is late or "
           "lacks the interposer")
      .await(request);
}

}  // namespace sharp::mpi
