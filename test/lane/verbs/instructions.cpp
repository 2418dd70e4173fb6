// 8-byte allreduces of two ranks on the verbs lane, whose instructions instructions_test.sh counts.
// The peer has already sent, and the device acknowledges at once.

#include <cstdio>

#include "lane/verbs/fabric.hpp"

namespace sharp::test {
namespace {

struct NoLock {
  void lock() {}
  void unlock() {}
};

struct CountedCall {
  Engine* engine;
  Group* group;
  Sum* sum;
  Request request;
  Waiter* waiter;
};

// As sharp_ops_ep.run and MPI_Allreduce do.
[[gnu::noinline]] void counted_blocking(const CountedCall& call) {
  const Engine::Run result =
      call.engine->run(*call.group, call.request, static_cast<Outcome*>(call.sum), call.waiter);
  if (result == Engine::Run::finished) call.sum->done = true;
  while (!call.sum->done) call.engine->progress();
}

// As fi_allreduce and fi_cq_read do.
[[gnu::noinline]] void counted_queued(const CountedCall& call) {
  call.engine->submit(*call.group, call.request, static_cast<Outcome*>(call.sum), true);
  while (!call.sum->done) call.engine->progress();
}

bool run_sums() {
  constexpr std::uint32_t kCalls = 96;  // The script skips the first 32 of each kind.
  VerbsFabric fabric;
  fabric.runs_at_once = true;
  Cluster ranks = fabric.cluster(2);
  const std::vector<Group*> groups = ranks.join();
  if (!ranks.sum_is_right(groups, 2)) return false;
  ranks.progress(50);

  Engine& engine = *ranks[0].engine;
  NoLock lock;
  Backoff backoff(ranks[0].platform);
  Spinner<NoLock> spinner(lock, backoff, engine.takeovers());
  for (std::uint32_t i = 0; i < 2 * kCalls; ++i) {
    const Sum& other = ranks.start_sum(1, *groups[1], 2, i);
    Sum& sum = ranks.prepare_sum(*groups[0], 2, i);
    // Through a pointer that the compiler cannot follow, so that the functions keep their names.
    void (*const volatile counted)(const CountedCall&) =
        i < kCalls ? counted_blocking : counted_queued;
    counted({&engine, groups[0], &sum, sum.call.bind(sum.input.data(), sum.output.data()).value(),
             &spinner});
    while (!other.done) ranks[1].engine->progress();
    if (!sum.is_right(2) || !other.is_right(2)) return false;
  }
  return engine.lanes().traffic(LaneKind::verbs, Direction::send).transfers == 2 * kCalls + 1;
}

}  // namespace
}  // namespace sharp::test

int main() try {
  if (sharp::test::run_sums()) return 0;
  std::puts("a sum is wrong, or has not gone on the verbs lane");
  return 1;
} catch (const std::exception& error) {
  std::puts(error.what());
  return 1;
}
