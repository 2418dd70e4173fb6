// The rules of fi_domain(3) on progress and threading.

#include <array>
#include <future>
#include <thread>

#include "harness.hpp"
#include "tools/bench/exercise.hpp"

namespace sharp::fabtests {
namespace {

using namespace std::chrono_literals;
using tools::Exercise;

void automatically(client::ClientOptions& options) {
  options.progress = FI_PROGRESS_AUTO;
}

// Rank 0 posts, and makes no call until all the others have finished, for which they need it.
template <class Post>
void finishes_without_calls(const Job& job, const Rank& self, const Call& call, Post post) {
  job.rendezvous->while_waiting();
  std::this_thread::sleep_for(20ms);  // So that the provider's thread has gone to sleep.
  post();
  if (job.rank() != 0) expect(self.await(call) == 0, "the operation succeeds");
  self.barrier();
  expect(self.await(call) == 0, "the operation succeeds");
}

void collectives_progress(const Job& job) {
  const Rank self(job, FI_COLLECTIVE, automatically);
  const Group group = self.join();
  for (std::uint32_t round = 0; round < job.iterations; ++round) {
    Exercise sum({FI_ALLREDUCE, job.ranks(), job.size}, job.rank());
    Call call;
    sum.fill(round);
    finishes_without_calls(job, self, call, [&] {
      check(sum.post(self.ep.get(), group.address(), 0, &call), "fi_allreduce");
    });
    expect(!sum.find_error(), "the result is right");
  }
}

void transfers_progress(const Job& job) {
  const Rank self(job, FI_TAGGED | FI_COLLECTIVE, automatically);
  const Group connections = self.join();
  std::vector<char> data(8 * job.size, static_cast<char>(job.rank()));
  Call call;
  finishes_without_calls(job, self, call, [&] {
    if (job.rank() > 1) ++call.completions;
    if (job.rank() == 1) {
      check(fi_trecv(self.ep.get(), data.data(), data.size(), nullptr, FI_ADDR_UNSPEC, 1, 0, &call),
            "fi_trecv");
    }
    if (job.rank() == 0) {
      self.post("fi_tsend", [&] {
        return fi_tsend(self.ep.get(), data.data(), data.size(), nullptr, self.next(), 1, &call);
      });
    }
  });
  expect(job.rank() != 1 || data.back() == 0, "the data arrives");
}

// Each thread has a group of its own, and all read the one CQ.
template <fi_progress Progress>
void threads_drive_groups(const Job& job) {
  const Rank self(job, FI_COLLECTIVE, [](client::ClientOptions& options) {
    options.threading = FI_THREAD_SAFE;
    options.progress = Progress;
  });
  const std::array groups{self.join(), self.join(), self.join()};
  std::vector<std::future<void>> threads;
  threads.reserve(groups.size());
  for (const Group& group : groups) {
    threads.push_back(std::async(std::launch::async, [&] {
      for (std::uint32_t round = 0; round < 9 * job.iterations; ++round) {
        const std::size_t root = round % job.ranks();
        Exercise exercise({static_cast<fi_collective_op>(round % 9), job.ranks(),
                           round % 4 == 0 ? job.size / 4 : round, root},
                          job.rank());
        Call call;
        exercise.fill(round);
        self.post("a collective", [&] {
          return exercise.post(self.ep.get(), group.address(), self.addresses[root], &call);
        });
        expect(self.await(call) == 0 && !exercise.find_error(), "the result is right");
      }
    }));
  }
  for (std::future<void>& thread : threads) thread.get();
  self.barrier();
}

constexpr auto kCases = std::to_array<Case>({
    {"automatic progress of collectives", collectives_progress},
    {"automatic progress of transfers", transfers_progress},
    {"threads, manual progress", threads_drive_groups<FI_PROGRESS_MANUAL>},
    {"threads, automatic progress", threads_drive_groups<FI_PROGRESS_AUTO>},
});

}  // namespace
}  // namespace sharp::fabtests

int main(int argc, char** argv) {
  return sharp::fabtests::run(argc, argv, "Tests progress and threads.", sharp::fabtests::kCases);
}
