// The fast path: where it runs, what it records, and how a caller waits for it.

#include <atomic>
#include <functional>
#include <mutex>
#include <thread>

#include "sim/scenario.hpp"
#include "support/cluster.hpp"
#include "support/recorder.hpp"

namespace sharp::test {
namespace {

// Runs what another thread or rank would do while the lock is released.
struct WatchedLock {
  void unlock() {
    ++releases;
    is_held = false;
    meanwhile();
  }
  void lock() { is_held = true; }

  std::function<void()> meanwhile;
  int releases = 0;
  bool is_held = true;
};

// Rank 0 runs a short sum, and has to wait for rank 1's part.
struct Waiting {
  Waiting() {
    REQUIRE(cluster.sum_is_right(groups, 2));  // The links have their rings from now on.
    sum = &cluster.prepare_sum(*groups[0], 2);
  }

  // Whether it has finished in the call.
  bool spin(std::function<void()> meanwhile, bool may_wait = true) {
    lock.meanwhile = std::move(meanwhile);
    const Request request = sum->call.bind(sum->input.data(), sum->output.data()).value();
    const Engine::Run result = engine().run(*groups[0], request, static_cast<Outcome*>(sum),
                                            may_wait ? &spinner : nullptr);
    REQUIRE(lock.is_held);
    REQUIRE(lock.releases == (may_wait ? 1 : 0));
    return result == Engine::Run::finished;
  }
  Engine& engine() { return *cluster[0].engine; }

  Cluster cluster{2};
  std::vector<Group*> groups = cluster.join();
  Backoff backoff{cluster[0].platform};
  WatchedLock lock;
  Spinner<WatchedLock> spinner{lock, backoff, engine().takeovers()};
  Sum* sum = nullptr;
};

TEST_CASE_METHOD(Waiting, "a caller spins with its lock released", "[fast path]") {
  SECTION("and finishes without a completion if the message comes") {
    CHECK(spin([&] { cluster.start_sum(1, *groups[1], 2); }));
    CHECK_FALSE(engine().has_work());
    CHECK_FALSE(std::exchange(sum->done, true));
    CHECK(sum->is_right(2));
  }
  SECTION("and gets a completion later if it does not") {
    CHECK_FALSE(spin([] {}, GENERATE(true, false)));
    cluster.start_sum(1, *groups[1], 2);
    cluster.await(*sum);
    CHECK(sum->is_right(2));
  }
  SECTION("while another thread finishes its collective, and starts the next") {
    const Sum* next = nullptr;
    CHECK_FALSE(spin([&] {
      cluster.start_sum(1, *groups[1], 2);
      cluster.start_sum(1, *groups[1], 3);
      next = &cluster.start_sum(0, *groups[0], 3);
      engine().progress();
    }));
    CHECK(sum->is_right(2));
    CHECK(next->is_right(2));
  }
  SECTION("while another thread closes its group") {
    CHECK_FALSE(spin([&] { engine().leave(*groups[0]); }));
    CHECK(sum->status == Status::canceled);
  }
  SECTION("while another thread cancels it") {
    CHECK_FALSE(spin([&] { CHECK(engine().cancel_collective(static_cast<Outcome*>(sum))); }));
    cluster.await(*sum);
    CHECK(sum->status == Status::canceled);
  }
  SECTION("and is traced on the way") {
    Recorder recorder;
    cluster[0].tracer.subscribe(Recorder::listen, &recorder);
    CHECK(spin([&] { cluster.start_sum(1, *groups[1], 2); }));
    cluster[0].tracer.unsubscribe(Recorder::listen, &recorder);
    CHECK(recorder.of(SHARP_TRACE_COLLECTIVE).size() == 1);
    CHECK(recorder.of(SHARP_TRACE_TRANSFER).size() == 2);
    CHECK(recorder.begun == 3);
  }
}

TEST_CASE_METHOD(Waiting, "closing waits until no thread spins", "[fast path]") {
  // This lock gives the closing thread its turn, and lets the spinner out only once that has
  // yielded.
  struct Turns {
    void unlock() { mutex.unlock(); }
    void lock() {
      while (std::this_thread::get_id() != closer && !has_retried) std::this_thread::yield();
      mutex.lock();
      if (std::this_thread::get_id() == closer) has_retried = true;
    }
    std::mutex mutex;
    std::atomic<bool> has_retried = false;
    std::thread::id closer = std::this_thread::get_id();
  } turns;
  Spinner<Turns> shared(turns, backoff, engine().takeovers());
  std::atomic<bool> has_entered = false;
  bool has_left = false;
  const std::jthread caller([&] {
    const std::scoped_lock held(turns.mutex);
    has_entered = true;
    const Request request = sum->call.bind(sum->input.data(), sum->output.data()).value();
    engine().run(*groups[0], request, static_cast<Outcome*>(sum), &shared);
    has_left = true;
  });
  while (!has_entered) std::this_thread::yield();
  const std::scoped_lock held(turns.mutex);
  CHECK_FALSE(has_left);
  shared.drain();
  CHECK(has_left);
  turns.has_retried = true;
}

TEST_CASE("the fast path takes several rounds in a large group, and is traced", "[fast path]") {
  constexpr Rank kRanks = 40;
  Recorder recorder;
  Cluster cluster(kRanks);
  const std::vector<Group*> groups = cluster.join();
  cluster[0].tracer.subscribe(Recorder::listen, &recorder);
  std::vector<const Sum*> sums;
  for (Rank rank = 0; rank < kRanks; ++rank) {
    sums.push_back(&cluster.start_sum(rank, *groups[rank], 2));
  }
  for (const Sum* sum : sums) {
    cluster.await(*sum);
    CHECK(sum->is_right(kRanks));
    CHECK(sum->call.is_short);
  }

  CHECK(std::ranges::count(sums[0]->call.chosen->plan.steps, Action::wait, &Step::action) > 1);
  CHECK(recorder.of(SHARP_TRACE_COLLECTIVE).size() == 1);
  const Lanes& lanes = cluster[0].engine->lanes();
  const std::uint64_t transfers = lanes.traffic(LaneKind::shm, Direction::send).transfers +
                                  lanes.traffic(LaneKind::shm, Direction::receive).transfers;
  CHECK(transfers > 2);
  CHECK(recorder.of(SHARP_TRACE_TRANSFER).size() == transfers);
}

// Each round receives into the blocks that it has just copied from.
TEST_CASE("an alltoall in place takes several rounds on the fast path", "[sim]") {
  sim::Simulation world(sim::random_network(1, 20, 20), [](Rank, Settings& settings) {
    settings.algorithm_rules = {{.collective = Collective::alltoall,
                                 .algorithm = find_algorithm("direct", Collective::alltoall)}};
  });
  const sim::Works works = world.start_all(
      world.join(), sim::Terms{FI_ALLTOALL, 20, 3, 0, tools::Exercise::Placement::same_pointer});
  sim::require_success(world, works);
  CHECK(std::ranges::all_of(works, &sim::Work::is_short));
}

TEST_CASE("the simulator runs every collective on the fast path", "[sim]") {
  for (const std::uint64_t seed : sim::seeds(12)) {
    sim::Simulation world(sim::random_network(seed, 2, 40));
    const sim::Works joins = world.join();
    for (const Collective collective : std::span(kAllCollectives).first<kFabricCollectives>()) {
      CAPTURE(seed, std::string(name(collective)));
      const sim::Terms terms{static_cast<fi_collective_op>(collective), joins.size(),
                             collective == Collective::barrier ? 0UL : 2UL, seed % joins.size()};
      // Enough calls to use up a sender's credits.
      sim::Works works;
      for (int call = 0; call < 3 * kWindow / Flow::kMessageCredits; ++call) {
        sim::append(works, world.start_all(joins, terms));
      }
      sim::require_success(world, works);
      CHECK(std::ranges::all_of(works, &sim::Work::is_short));
    }
  }
}

}  // namespace
}  // namespace sharp::test
