// The limits of the daemon: memory, sessions, strangers and descriptors.

#include "support/sanitizers.hpp"
#include "tools/aggregator/scripted_daemon.hpp"

namespace sharp::test {
namespace {

TEST_CASE("the daemon's memory is bounded by the window, and freed by a death", "[.][daemon]") {
  const Daemon daemon;
  const auto resident = [&] { return daemon.value_of("RssAnon") * KiB; };
  const std::size_t bare = resident();
  // AddressSanitizer keeps memory of its own.
  const std::size_t most_idle = bare + 8 * MiB * SHARP_HAS_ASAN;
  Hosts hosts;
  for (Rank host = 0; host < 3; ++host) {
    Request request = request_of(1, host, 3);
    request.fragment_size = 256 * KiB;
    daemon.add(hosts, request);
  }
  const std::size_t granted = daemon.status()["memory_used"];
  REQUIRE(granted > 16 * MiB);

  const auto nth = [](std::uint32_t n) {
    Frame frame = byte_sum(n / 4, 256 * KiB);
    frame.flow = n % 4;
    return frame;
  };
  for (std::uint32_t n = 0; n < 48; ++n) check_sum(hosts, nth(n), n);
  CHECK(resident() < most_idle + granted / 4);

  // Now two hosts run a whole window ahead.
  for (const std::size_t host : {0U, 1U, 2U}) {
    for (std::uint32_t n = 48; n < 64; ++n) hosts[host].send(nth(n), filled(nth(n), n));
    pong_to(hosts[host]);
  }
  for (std::uint32_t n = 48; n < 64; ++n) {
    check_results(hosts, nth(n), filled(nth(n), std::size_t{3} * n));
  }
  CHECK(resident() > bare + granted / 2);
  CHECK(resident() < most_idle + granted * 5 / 4);

  hosts[0].send(byte_sum(16), Data(64));
  hosts.pop_back();
  CHECK(ending_of(hosts[0]) == "node2 (rank 4) closed the connection");
  const auto status = daemon.status();
  CHECK(status["memory_used"] == 0);
  CHECK(status["bytes_out"] == 256 * KiB * 64 * 3);
  CHECK(resident() < most_idle + granted / 4);
}

TEST_CASE("under pressure the daemon grants less, and then refuses", "[.][daemon]") {
  const Daemon daemon({"--memory", "64MiB"});
  Hosts hosts;
  std::uint64_t job = 1;
  while (daemon.add(hosts, request_of(job, 0, job < 3 ? 2 : 32)).grant) REQUIRE(++job < 100);
  CHECK_THAT(*hosts.back().ending,
             contains("out of memory: 32 hosts need") && contains("--memory"));
  CHECK(daemon.status()["memory_used"] <= 64 * MiB);
  hosts.pop_back();
  const auto window_of = [](auto& host) { return host.grant->window * host.grant->fragment_size; };
  CHECK(std::ranges::is_sorted(hosts, std::greater(), window_of));
  CHECK(window_of(hosts[0]) == 64 * KiB * 4);
  CHECK(window_of(hosts[2]) > 4 * KiB);
  CHECK(window_of(hosts.back()) == 4 * KiB);

  // A session that is open has room for its other hosts, on the first one's terms.
  Hosts late;
  CHECK(window_of(daemon.add(late, request_of(3, 1, 32))) == window_of(hosts[2]));
  hosts.clear();
  wait_until([&] { return daemon.status()["sessions"] == 0; });
  CHECK_THAT(daemon.refusal_of(request_of(job, 1, 32)), contains("out of memory"));
  CHECK(daemon.add(hosts, request_of(job + 1, 0, 32)).grant);
}

TEST_CASE("the daemon refuses in words past its limits, and bad requests", "[.][daemon]") {
  const Daemon daemon({"--max-sessions", "2", "--max-connections", "6"});
  Hosts first = daemon.open(1, 3);
  CHECK_THAT(daemon.refusal_of(request_of(2, 0, 4)), contains("limit of 6 (--max-connections"));
  CHECK_THAT(daemon.refusal_of(request_of(3, 0, 4097)), contains("1 to 4096 hosts"));
  CHECK_THAT(daemon.refusal_of(request_of(3, 2, 2)), contains("host 2 of 2"));
  Request closed = request_of(3, 0, 2);
  closed.window = 0;
  CHECK_THAT(daemon.refusal_of(closed), contains("window of 0"));

  Hosts second;
  daemon.add(second, request_of(4, 0, 3));
  CHECK_THAT(daemon.refusal_of(request_of(5, 0, 2)), contains("2 sessions (--max-sessions)"));
  CHECK(daemon.status()["refusals"] == 5);
  CHECK_THAT(daemon.log(), contains("refused node0 (rank 0) at 127.0.0.1"));

  const auto [stray, words] =
      GENERATE(table<Request, std::string>({{request_of(4, 0, 3), "both claim to be host 0"},
                                            {request_of(4, 5, 6), "different terms"}}));
  CHECK_THAT(daemon.refusal_of(stray), contains(words));
  CHECK_THAT(ending_of(second[0]), contains(words));
  // One that comes after the end does not wait in a new session.
  CHECK_THAT(daemon.refusal_of(request_of(4, 1, 3)), contains(words));
  check_sum(first, byte_sum(0));
}

TEST_CASE("strangers get nothing from the daemon, and keep nobody out", "[.][daemon]") {
  SECTION("without the secret") {
    const Daemon daemon;
    const aggregation::Secret wrong("another secret altogether");
    ScriptedHost guesser(daemon.socket_address(), &wrong);
    CHECK_THAT(ending_of(guesser), contains("different secrets"));
    for (int i = 0; i < 50; ++i) {
      ScriptedHost stranger(daemon.socket_address(), nullptr);
      stranger.send({.kind = Kind::status});
      CHECK_THAT(ending_of(stranger), contains("before it had proved the secret"));
    }
    ScriptedHost boaster(daemon.socket_address(), nullptr);
    boaster.send_raw(bytes_of(Frame{.kind = Kind::handshake, .size = UINT32_MAX}));
    CHECK_THAT(ending_of(boaster), contains("the limit is 1024"));
    CHECK(std::ranges::count(daemon.log(), '\n') < 25);
  }
  SECTION("for too long") {
    const Daemon daemon({"--handshake-time", "10ms"});
    ScriptedHost idler(daemon.socket_address(), nullptr);
    CHECK_THAT(ending_of(idler), contains("over 0.01 s (--handshake-time)"));
  }
  SECTION("too many") {
    const Daemon daemon({"--max-handshakes", "3"});
    Hosts idlers;
    while (idlers.size() < 3) idlers.emplace_back(daemon.socket_address(), nullptr);
    Hosts hosts = daemon.open(1, 2);
    check_sum(hosts, byte_sum(0));
    CHECK_THAT(ending_of(idlers[0]), contains("limit of 3 handshakes"));
  }
}

TEST_CASE("the daemon lives within its descriptors, and waits for one", "[.][daemon]") {
  const Daemon daemon({}, {.descriptors = 100});
  CHECK_THAT(daemon.refusal_of(request_of(1, 0, 64)), contains("ulimit -n"));
  Hosts hosts = daemon.open(2, 2);

  const auto limit_to = [&](rlim_t descriptors) {
    const rlimit limit{descriptors, 100};
    REQUIRE(::prlimit(daemon.pid(), RLIMIT_NOFILE, &limit, nullptr) == 0);
  };
  limit_to(3);
  ScriptedHost late(daemon.socket_address(), &daemon.secret);
  late.open(request_of(3, 0, 2));
  wait_until([&] { return daemon.log().find("cannot accept") != std::string::npos; });
  const Time start = std::chrono::steady_clock::now();
  const auto activity = static_cast<std::int64_t>(activity_of(daemon, 150ms));
  CHECK(activity < 10 + (std::chrono::steady_clock::now() - start) / 20ms);
  limit_to(100);
  wait_until([&] { return late.advance(), late.grant.has_value(); });
  check_sum(hosts, byte_sum(0));
}

}  // namespace
}  // namespace sharp::test
