// How the daemon starts and stops.

#include "tools/aggregator/scripted_daemon.hpp"

namespace sharp::test {
namespace {

TEST_CASE("a signal drains the daemon", "[.][daemon]") {
  const bool is_patient = GENERATE(true, false);
  Daemon daemon({"--drain-time", is_patient ? "1h" : "50ms"});
  Hosts running = daemon.open(1, 2);
  const Frame frame = byte_sum(0);
  running[0].send(frame, filled(frame, 1));
  CHECK(pong_to(running[0]) == 1);
  if (!is_patient) {
    daemon.signal(SIGINT);
    CHECK(ending_of(running[0]) == "it is shutting down, and waits no longer");
    CHECK(daemon.exit_code() == 0);
    return;
  }

  Hosts stuck = daemon.open(2, 2);
  stuck[0].send(frame, filled(frame, 1));
  CHECK(pong_to(stuck[0]) == 1);
  Hosts idle = daemon.open(3, 2);
  daemon.signal(SIGTERM);
  CHECK(ending_of(idle[0]) == "it is shutting down");
  CHECK(daemon.status()["draining"] == true);
  CHECK(daemon.refusal_of(request_of(4, 0, 2)) == "it is shutting down");

  // The second fragment is open before the first ends, so the call is never idle.
  running[0].send(byte_sum(1), filled(frame, 1));
  CHECK(pong_to(running[0]) == 1);
  for (const Frame& each : {frame, byte_sum(1)}) {
    running[1].send(each, filled(frame, 1));
    check_results(running, each, filled(frame, 2));
  }
  running[0].send(byte_sum(2, 64, 1), Data(64));
  CHECK(ending_of(running[1]) == "it is shutting down");

  CHECK_FALSE(daemon.has_exited());
  idle.clear();
  running.clear();
  SECTION("until the last session has ended") {
    stuck.clear();
  }
  SECTION("until a second signal") {
    daemon.signal(SIGTERM);
  }
  CHECK(daemon.exit_code() == 0);
}

TEST_CASE("daemons with one command line make a list, and bind nothing else", "[.][daemon]") {
  const Scratch scratch;
  const std::string list = scratch.path() + "/list";
  const Words options{"--listen", "lo:0", "--list", list};
  // As under srun, they have the job's environment, whose list does not exist yet.
  const Daemon::Setup setup{.variables = {"FI_SHARP_AGGREGATORS=" + list,
                                          "FI_SHARP_LINK_RATE=400mbit",
                                          "FI_SHARP_TRACE=" + scratch.path() + "/traces"}};
  const Daemon first(options, setup);
  const aggregation::Address restarted = Daemon(options, setup).address;
  const Daemon second({"--listen", restarted.text(), "--list", list}, setup);
  CHECK(aggregation::read_address_list(list) == std::vector{first.address, second.address});
  CHECK(first.open(1, 2)[0].grant->megabits == 400);
  CHECK(count_entries(scratch.path() + "/traces") == 3);

  // Another address of loopback is still free at that port, which it would not be after a wildcard.
  const aggregation::Address beside{"127.0.0.2", first.address.port};
  AggregatorProcess third({"--listen", beside.text(), "--transport", "tcp"}, {});
  wait_until([&] { return third.output().ends_with('\n') || third.has_exited(); });
  CHECK(third.output() == "listening on " + beside.text() + '\n');
  AggregatorProcess taken({"--listen", first.address.text()}, {});
  CHECK(taken.exit_code() == 1);
  CHECK_THAT(taken.log(), contains("cannot listen on " + first.address.text()));
}

TEST_CASE("the daemon does not start without a secret, or with bad options", "[.][daemon]") {
  AggregatorProcess bare({"--listen", "127.0.0.1:0"}, {.has_secret = false});
  CHECK(bare.exit_code() == 1);
  CHECK(bare.output().empty());
  CHECK_THAT(bare.log(), contains("FI_SHARP_SECRET_FILE") && contains("/dev/urandom"));

  const std::vector<std::pair<Words, std::string>> cases{
      {{}, "--listen ADDRESS:PORT is required"},
      {{"--listen", "127.0.0.1"}, "--listen"},
      {{"--listen", "lo:0", "--memory", "1k"}, "from 1MiB to 1024GiB"},
      {{"--listen", "lo:0", "--threads", "-1"}, "from 1 to 256"},
      {{"--listen", "lo:0", "--bandwidth", "fast"}, "and not 'fast'"},
      {{"--listen", "lo:0", "--drain-time", "25h"}, "from 0s to 24h"},
      {{"status"}, "address is required"}};
  for (const auto& [arguments, words] : cases) {
    AggregatorProcess process(arguments, {});
    CHECK(process.exit_code() == 2);
    CHECK_THAT(process.log(), contains(words));
  }
}

}  // namespace
}  // namespace sharp::test
