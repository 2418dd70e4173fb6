// sharp-soak: random collectives on random groups of real processes, some of which are killed.

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <random>
#include <thread>
#include <vector>

#include "base/descriptor.hpp"
#include "base/parse.hpp"
#include "soak/orders.hpp"
#include "support/child.hpp"

namespace sharp::soak {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

constexpr const char* kUsage = R"(Usage: sharp-soak RANKS KILLS [SEED]

Runs random collectives on random groups of 3 to 64 processes, on the lanes that FI_SHARP_LANES
gives. In one round of 8 a process is killed, and then replaced. It fails on a wrong result, a hang,
an error that does not name the victim, or growth in memory or descriptors.
)";
constexpr std::size_t kRoundsPerKill = 8;

class Supervisor {
 public:
  Supervisor(std::size_t ranks, std::uint64_t seed) : random_(seed), workers_(ranks) {
    orders_.ranks = ranks;
    for (std::size_t rank = 0; rank < ranks; ++rank) hire(rank);
  }

  void run(std::size_t kills) {
    const std::size_t rounds = (kills + 1) * kRoundsPerKill;
    Report halfway;
    for (std::size_t round = 1; round <= rounds; ++round) {
      run_round(round % kRoundsPerKill == 0 && round < rounds);
      if (round == rounds / 2) halfway = eldest_;
    }
    orders_.ranks = 0;
    for (Worker& worker : workers_) tell(worker.socket.get(), orders_);
    for (Worker& worker : workers_) test::expect(worker.process->succeeds(), "a worker has failed");

    fmt::print(
        "{} results were right, and {} errors named the victim, the last {:.2f} s after its "
        "death\n",
        right_, failed_, slowest_.count());
    fmt::print(
        "Rank 0, at most, in the first half and in all: {} and {} KiB, {} and {} descriptors\n",
        halfway.memory / 1024, eldest_.memory / 1024, halfway.descriptors, eldest_.descriptors);
    test::expect(right_ > 0 && (kills == 0 || failed_ > 0), "nothing was tested");
    // Pools and connections grow to their limits at random moments, so a short run shows little.
    constexpr std::size_t kSlack = std::size_t{8} << 20;
    test::expect(eldest_.memory <= halfway.memory + kSlack, "memory grows");
    test::expect(eldest_.descriptors <= halfway.descriptors + 2 * workers_.size(),
                 "descriptors grow");
  }

 private:
  struct Worker {
    Descriptor socket;
    std::unique_ptr<test::Child> process;
  };

  void hire(std::size_t rank) {
    std::array<int, 2> ends{};
    test::expect(::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()) == 0, "no socket");
    const Descriptor theirs(ends[1]);
    workers_[rank].socket = Descriptor(ends[0]);
    workers_[rank].process = std::make_unique<test::Child>([&] {
      ::alarm(0);  // Each of its waits has a limit of its own.
      work(theirs.get(), rank);
    });
    const timeval timeout{300, 0};
    ::setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    orders_.names[rank] = hear<Name>(ends[0]);
  }

  // Rank 0 is spared, so that there is one whose growth can be followed.
  void run_round(bool kills) {
    orders_.seed = random_();
    orders_.victim = kills ? 1 + random_() % (workers_.size() - 1) : kNobody;
    for (const Worker& worker : workers_) tell(worker.socket.get(), orders_);
    for (const Worker& worker : workers_) hear<bool>(worker.socket.get());

    Clock::time_point death;
    if (kills) {
      std::this_thread::sleep_for(
          std::chrono::microseconds(random_() % (std::uint64_t{64} << random_() % 10)));
      death = Clock::now();
      workers_[orders_.victim].process->kill();
    }
    for (std::size_t rank = 0; rank < workers_.size(); ++rank) {
      if (rank == orders_.victim) continue;
      const auto report = hear<Report>(workers_[rank].socket.get());
      right_ += report.right;
      failed_ += report.failed;
      if (report.failed > 0) {
        slowest_ = std::max<Seconds>(
            slowest_, Clock::time_point(Clock::duration(report.last_failure)) - death);
      }
      if (rank > 0) continue;
      eldest_.memory = std::max(eldest_.memory, report.memory);
      eldest_.descriptors = std::max(eldest_.descriptors, report.descriptors);
    }
    if (kills) hire(orders_.victim);
  }

  std::mt19937_64 random_;
  std::vector<Worker> workers_;
  Orders orders_;
  std::size_t right_ = 0;
  std::size_t failed_ = 0;
  Seconds slowest_{};
  Report eldest_;  // The most that rank 0 has held.
};

}  // namespace
}  // namespace sharp::soak

int main(int argc, char** argv) try {
  using namespace sharp;
  std::size_t ranks = 0;
  std::size_t kills = 0;
  std::uint64_t seed = 1;
  if (argc < 3 || argc > 4 || !parse_number<std::size_t>(argv[1], 3, soak::kMostRanks, ranks) ||
      !parse_number<std::size_t>(argv[2], 0, 1000000, kills) ||
      (argc == 4 && !parse_number<std::uint64_t>(argv[3], 0, UINT64_MAX, seed))) {
    static_cast<void>(std::fputs(soak::kUsage, stderr));
    return 2;
  }
  soak::Supervisor(ranks, seed).run(kills);
  return 0;
} catch (const std::exception& error) {
  static_cast<void>(std::fprintf(stderr, "sharp-soak: %s\n", error.what()));
  return 1;
}
