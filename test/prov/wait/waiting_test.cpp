// Wait sets, poll sets, descriptors of EQs and counters, and the progress thread's manners.

#include <poll.h>
#include <sched.h>

#include <algorithm>

#include "support/catch.hpp"
#include "support/deadline.hpp"
#include "support/world.hpp"

namespace sharp::test {
namespace {

using client::Open;

bool is_readable(fid& object) {
  pollfd descriptor{-1, POLLIN, 0};
  REQUIRE(fi_control(&object, FI_GETWAIT, &descriptor.fd) == 0);
  return ::poll(&descriptor, 1, 0) == 1;
}

Open<fid_cntr> open_counter(const Node& node, fi_wait_obj kind, fid_wait* set = nullptr,
                            void* context = nullptr) {
  fi_cntr_attr attr{.events = FI_CNTR_EVENTS_COMP, .wait_obj = kind, .wait_set = set, .flags = 0};
  fid_cntr* counter = nullptr;
  REQUIRE(fi_cntr_open(node.domain.get(), &attr, &counter, context) == 0);
  return Open<fid_cntr>(counter);
}

// The status lines of the progress threads.
std::vector<std::vector<std::string>> progress_threads() {
  std::vector<std::vector<std::string>> threads;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    if (lines_of(task.path() / "comm") == std::vector<std::string>{"sharp-progress"}) {
      threads.push_back(lines_of(task.path() / "status"));
    }
  }
  return threads;
}

TEST_CASE("a counter's descriptor is readable from a change until the next fi_trywait",
          "[waiting]") {
  const Node node;
  const Open<fid_cntr> counter = open_counter(node, FI_WAIT_FD);
  fid* object = &counter->fid;
  CHECK(fi_trywait(node.fabric.get(), &object, 1) == 0);
  CHECK_FALSE(is_readable(*object));
  REQUIRE(fi_cntr_add(counter.get(), 1) == 0);
  CHECK(is_readable(*object));
  CHECK(fi_trywait(node.fabric.get(), &object, 1) == -FI_EAGAIN);
  CHECK(fi_trywait(node.fabric.get(), &object, 1) == 0);
  CHECK_FALSE(is_readable(*object));
}

TEST_CASE("a wait set and a poll set show which members have news", "[waiting]") {
  const Node node;
  fi_wait_attr attr{FI_WAIT_FD, 0};
  fid_wait* waits = nullptr;
  REQUIRE(fi_wait_open(node.fabric.get(), &attr, &waits) == 0);
  const Open<fid_wait> wait_set(waits);
  int second = 0;
  const std::array counters{open_counter(node, FI_WAIT_SET, waits),
                            open_counter(node, FI_WAIT_SET, waits, &second)};
  fid_poll* polls = nullptr;
  REQUIRE(fi_poll_open(node.domain.get(), nullptr, &polls) == 0);
  const Open<fid_poll> poll_set(polls);
  for (const auto& counter : counters) REQUIRE(fi_poll_add(polls, &counter->fid, 0) == 0);

  std::array<void*, 2> contexts{};
  CHECK(fi_wait(waits, 1) == -FI_ETIMEDOUT);
  CHECK(fi_poll(polls, contexts.data(), 2) == 0);
  REQUIRE(fi_cntr_add(counters[1].get(), 1) == 0);
  CHECK(is_readable(waits->fid));
  CHECK(fi_wait(waits, -1) == 0);
  CHECK(fi_poll(polls, contexts.data(), 2) == 1);
  CHECK(contexts[0] == &second);
  CHECK(fi_poll(polls, contexts.data(), 2) == 0);
  CHECK(fi_close(&waits->fid) == -FI_EBUSY);
}

TEST_CASE("an endpoint can be closed before it has been bound", "[waiting]") {
  const Node node;
  fid_ep* ep = nullptr;
  REQUIRE(fi_endpoint(node.domain.get(), node.info.get(), &ep, nullptr) == 0);
  CHECK(fi_close(&ep->fid) == 0);
}

TEST_CASE("the progress thread exists only on request, keeps to its cores, and sleeps",
          "[waiting]") {
  const Node manual;
  CHECK(progress_threads().empty());

  const std::string core = std::to_string(::sched_getcpu());
  {
    const ScopedEnvironment settings(Variables{{"FI_SHARP_PROGRESS_CORES", core}});
    const Node automatic({.progress = FI_PROGRESS_AUTO});
    CHECK(automatic.info->domain_attr->data_progress == FI_PROGRESS_AUTO);
    REQUIRE(progress_threads().size() == 1);
    CHECK(std::ranges::count(progress_threads()[0], "Cpus_allowed_list:\t" + core) == 1);
    poll_until(
        [] {},
        [] { return std::ranges::count(progress_threads()[0], "State:\tS (sleeping)") == 1; });
  }
  poll_until([] {}, [] { return progress_threads().empty(); });

  const ScopedEnvironment settings(Variables{{"FI_SHARP_PROGRESS_CORES", "1023"}});
  const std::vector<std::string> log =
      log_of([] { CHECK_THROWS(Node({.progress = FI_PROGRESS_AUTO})); });
  CHECK_THAT(log.at(0), contains("FI_SHARP_PROGRESS_CORES"));
}

TEST_CASE("the progress threads alone finish a collective", "[waiting]") {
  World world(2, {.client = {.progress = FI_PROGRESS_AUTO}});
  const Team team = world.join();
  std::array<std::vector<std::uint32_t>, 2> data{std::vector(500000, 1U), std::vector(500000, 2U)};
  std::vector<Call> calls(2);
  for (std::size_t rank = 0; rank < 2; ++rank) {
    REQUIRE(team[rank].allreduce(data[rank].data(), data[rank].data(), 500000, DataType::uint32,
                                 ReduceOp::sum, calls[rank]) == 0);
  }
  // Asking for the counts drives nothing.
  poll_until([] {}, [&] { return world[0].traffic("shm").received_bytes == 2000000; });
  world.await_all(calls);
  CHECK(data[0] == std::vector(500000, 3U));
}

}  // namespace
}  // namespace sharp::test
