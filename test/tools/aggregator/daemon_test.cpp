#include "tools/aggregator/daemon.hpp"

#include <linux/filter.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstring>
#include <deque>
#include <nlohmann/json.hpp>
#include <random>

#include "aggregation/address_list.hpp"
#include "aggregation/dialer.hpp"
#include "reduce/pair_kernels.hpp"
#include "support/catch.hpp"
#include "support/sanitizers.hpp"
#include "tools/aggregator/scripted_host.hpp"

namespace sharp::test {
namespace {

using namespace std::chrono_literals;
using aggregation::Frame;
using aggregation::Kind;
using aggregation::Request;
using Hosts = std::deque<ScriptedHost>;
using Words = std::vector<std::string>;

// It listens on loopback.
class Daemon : public AggregatorProcess {
 public:
  explicit Daemon(const Words& options = {}, const Setup& setup = {})
      : AggregatorProcess(with_defaults(options), setup) {
    wait_until([&] { return output().ends_with('\n') || has_exited(); });
    INFO(log());
    const std::string line = output();
    REQUIRE(line.starts_with("listening on 127.0.0.1:"));
    address = aggregation::parse_address(line.substr(13, line.size() - 14));
  }

  SocketAddress socket_address() const { return aggregation::resolve(address).at(0); }

  // It has its answer when this returns.
  ScriptedHost& add(Hosts& hosts, const Request& request) const {
    ScriptedHost& host = hosts.emplace_back(socket_address(), &secret);
    host.open(request);
    wait_until([&] { return host.advance(), host.grant || host.ending; });
    return host;
  }

  Hosts open(std::uint64_t job, Rank count) const {
    Hosts hosts;
    for (Rank host = 0; host < count; ++host) {
      REQUIRE(add(hosts, request_of(job, host, count)).grant);
    }
    return hosts;
  }

  std::string refusal_of(const Request& request) const {
    Hosts hosts;
    return add(hosts, request).ending.value_or("it is granted");
  }

  nlohmann::json status() const {
    return nlohmann::json::parse(aggregation::ask_status(address, secret, 2min));
  }

  aggregation::Secret secret{kDaemonSecret};
  aggregation::Address address;

 private:
  static Words with_defaults(Words options) {
    for (const auto& [option, value] : {std::pair("--listen", "127.0.0.1:0"),
                                        {"--threads", "2"},
                                        {"--transport", "tcp"},
                                        {"--handshake-time", "5m"}}) {
      if (std::ranges::count(options, option) == 0) options.insert(options.end(), {option, value});
    }
    return options;
  }
};

std::string ending_of(ScriptedHost& host) {
  wait_until([&] { return host.advance(), host.ending.has_value(); });
  return *host.ending;
}

Rank pong_to(ScriptedHost& host) {
  host.pong.reset();
  host.send({.kind = Kind::ping});
  wait_until([&] { return host.advance(), host.pong || host.ending; });
  REQUIRE(host.ending.value_or("") == "");
  return *host.pong;
}

Frame byte_sum(std::uint32_t number, std::uint32_t size = 64, std::uint64_t sequence = 0) {
  return {.kind = Kind::fragment,
          .type = DataType::uint8,
          .op = ReduceOp::sum,
          .size = size,
          .sequence = sequence,
          .number = number};
}

void check_results(Hosts& hosts, Frame frame, const Data& expected) {
  wait_until([&] {
    for (ScriptedHost& host : hosts) host.advance();
    return std::ranges::all_of(hosts,
                               [](auto& host) { return host.ending || !host.results.empty(); });
  });
  frame.kind = Kind::result;
  for (ScriptedHost& host : hosts) {
    INFO(host.ending.value_or(""));
    REQUIRE(!host.results.empty());
    const auto& [got, payload] = host.results.front();
    REQUIRE(got == frame);
    REQUIRE(payload.size() == expected.size());
    REQUIRE(std::memcmp(payload.data(), expected.data(), expected.size()) == 0);
    host.results.pop_front();
  }
}

Data filled(const Frame& frame, std::size_t value) {
  Data data(frame.size);
  std::memset(data.data(), static_cast<std::uint8_t>(value), data.size());
  return data;
}

void check_sum(Hosts& hosts, const Frame& frame, std::size_t value = 1) {
  for (ScriptedHost& host : hosts) host.send(frame, filled(frame, value));
  check_results(hosts, frame, filled(frame, value * hosts.size()));
}

// Its kernel answers nothing from now on.
void cut_off(const ScriptedHost& host) {
  sock_filter drop{BPF_RET | BPF_K, 0, 0, 0};
  const sock_fprog program{1, &drop};
  REQUIRE(::setsockopt(host.socket(), SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program) == 0);
}

// Over a while. A thread that spins without sleeping counts too, through its processor time.
std::uint64_t activity_of(const Daemon& daemon, Duration time) {
  const auto sample = [&] {
    clockid_t clock{};
    timespec used{};
    REQUIRE(::clock_getcpuclockid(daemon.pid(), &clock) == 0);
    ::clock_gettime(clock, &used);
    return daemon.total_of("voluntary_ctxt_switches") +
           static_cast<std::uint64_t>(used.tv_sec * 1000 + used.tv_nsec / 1'000'000);
  };
  const std::uint64_t before = sample();
  std::this_thread::sleep_for(time);
  return sample() - before;
}

TEST_CASE("the daemon reduces every type and op, in both orders, without root", "[.][daemon]") {
  const Daemon daemon({}, {.drops_root = true});
  CHECK(daemon.value_of("Uid") != 0);
  Hosts hosts = daemon.open(1, 5);
  std::mt19937_64 random(1);
  std::uint32_t sent = 0;
  for (std::uint8_t t = 0; t < kDataTypes; ++t) {
    for (std::uint8_t o = 0; !is_user(ReduceOp{o}); ++o) {
      const DataType type{t};
      const ReduceOp op{o};
      const bool is_pair = o >= kReduceOps;
      if (is_pair ? find_pair_kernel(type, op).kernel == nullptr : !is_meaningful(type, op)) {
        continue;
      }
      const std::uint32_t size =
          is_pair ? find_pair_kernel(type, op).element_size : info(type).size;
      for (const FoldOrder order : {FoldOrder::ring, FoldOrder::tree}) {
        CAPTURE(info(type).name, name(op), order);
        const Frame frame{.kind = Kind::fragment,
                          .flow = static_cast<std::uint8_t>(sent % aggregation::kFlows),
                          .type = type,
                          .op = op,
                          .size = 67 * size,
                          .signature = random(),
                          .sequence = sent,
                          .number = sent / aggregation::kFlows,
                          .first = static_cast<std::uint16_t>(sent % 5),
                          .order = order};
        std::vector<Data> operands;
        for (ScriptedHost& host : hosts) {
          operands.push_back(awkward_values(type, frame.size / info(type).size, random));
          host.send(frame, operands.back());
        }
        check_results(hosts, frame, expected_result(frame, operands));
        ++sent;
      }
    }
  }
  CHECK(sent == 2 * (10 * 10 + 7 * 7 + 3 * 5 + 16));
}

TEST_CASE("two jobs share the daemon, and one's fault is not the other's", "[.][daemon]") {
  const std::string threads = GENERATE("1", "2");
  const Daemon daemon({"--threads", threads});
  Hosts first = daemon.open(1, 2);
  Hosts second = daemon.open(2, 2);  // The same group, team and hosts, under another key.
  CHECK(first[0].grant->session == first[1].grant->session);
  CHECK(first[0].grant->session != second[0].grant->session);
  for (std::uint32_t number = 0; number < 10; ++number) {
    const Frame frame = byte_sum(number, 1000 - 90 * number);
    first[0].send(frame, filled(frame, 1));
    check_sum(second, frame, 50);
    first[1].send(frame, filled(frame, 2));
    check_results(first, frame, filled(frame, 3));
  }
  const auto jobs = daemon.status()["jobs"];
  REQUIRE(jobs.size() == 2);
  const auto thread_of = [](auto& job) { return job["groups"][0]["sessions"][0]["thread"]; };
  CHECK((thread_of(jobs[0]) == thread_of(jobs[1])) == (threads == "1"));

  Frame user_op = byte_sum(10);
  user_op.op = ReduceOp::user_commutative;
  second[1].send(user_op, Data(64));
  for (ScriptedHost& host : second) {
    CHECK(ending_of(host) == "node1 (rank 2) asked for op 14, which is not a built-in one");
  }
  check_sum(first, byte_sum(10));
}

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

TEST_CASE("status and pongs say whom a stalled operation waits for", "[.][daemon]") {
  const Daemon daemon({"--bandwidth", "25Gb/s"}, {.variables = {"FI_SHARP_LINK_RATE=1Gb/s"}});
  Hosts hosts;
  CHECK(daemon.add(hosts, request_of(0x1234567890, 0, 3)).grant->megabits == 25'000);
  CHECK(pong_to(hosts[0]) == 1);
  Request rude = request_of(0x1234567890, 1, 3);
  rude.host_name.fill('x');
  rude.host_name[0] = '\x1b';
  const std::string name = '?' + std::string(63, 'x');
  daemon.add(hosts, rude);
  CHECK(pong_to(hosts[0]) == 2);
  const Frame frame = byte_sum(0, 64, 41);
  hosts[0].send(frame, filled(frame, 1));
  CHECK(pong_to(hosts[0]) == 1);

  const nlohmann::json::json_pointer stalled("/jobs/0/groups/0/sessions/0/stalled");
  wait_until([&] { return !daemon.status().at(stalled).is_null(); });
  AggregatorProcess as_json({"status", daemon.address.text(), "--json"}, {});
  REQUIRE(as_json.exit_code() == 0);
  const auto status = nlohmann::json::parse(as_json.output());
  CHECK(status["connections"] == 2);
  CHECK(status["jobs"][0]["bytes_in"] == 64);
  CHECK(status[stalled]["sequence"] == 41);
  CHECK(status[stalled]["waited_seconds"] >= 0.5);
  CHECK(status[stalled]["waits_for"] ==
        nlohmann::json{{{"host", 1}, {"connected", true}, {"name", name}, {"rank", 2}},
                       {{"host", 2}, {"connected", false}, {"name", nullptr}, {"rank", nullptr}}});
  CHECK_THAT(as_json.output() + daemon.log(), !contains("34567890"));
  AggregatorProcess as_text({"status", daemon.address.text()}, {});
  CHECK(as_text.exit_code() == 0);
  CHECK_THAT(as_text.output(), contains("call 41 has waited") &&
                                   contains(name + " (rank 2), host 2 (not connected)"));

  daemon.add(hosts, request_of(0x1234567890, 2, 3));
  for (const std::size_t host : {1U, 2U}) hosts[host].send(frame, filled(frame, 1));
  check_results(hosts, frame, filled(frame, 3));
  CHECK(daemon.status().at(stalled).is_null());
  CHECK(pong_to(hosts[0]) == aggregation::kNoHost);
}

// In one test, since both take seconds in which nothing runs.
TEST_CASE("the daemon finds cut-off hosts, waits for stopped ones, and sleeps", "[.][daemon]") {
  const Daemon idle_daemon;
  Hosts idle = idle_daemon.open(1, 2);
  check_sum(idle, byte_sum(0));

  const Daemon daemon;
  Hosts silent = daemon.open(1, 2);
  Hosts owing = daemon.open(2, 2);
  Hosts stopped = daemon.open(3, 2);
  for (std::uint32_t number = 0; number < 4; ++number) {
    const Frame frame = byte_sum(number, 64 * KiB);
    for (ScriptedHost& host : stopped) host.send(frame, filled(frame, 1));
  }
  owing[1].send(byte_sum(0), Data(64));
  CHECK(pong_to(owing[1]) == 0);
  cut_off(silent[1]);
  cut_off(owing[1]);
  owing[0].send(byte_sum(0), Data(64));

  // Each of its timers is shorter than this.
  wait_until([&] { return activity_of(idle_daemon, 1200ms) == 0; });
  CHECK_THAT(ending_of(silent[0]), contains("node1 (rank 2) cannot be reached any more"));
  CHECK_THAT(ending_of(owing[0]), contains("node1 (rank 2) is cut off"));
  CHECK(pong_to(stopped[0]) != 0);
  check_sum(idle, byte_sum(1));
}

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
  const Daemon second(options, setup);
  CHECK(aggregation::read_address_list(list) == std::vector{first.address, second.address});
  CHECK(first.open(1, 2)[0].grant->megabits == 400);
  CHECK(count_entries(scratch.path() + "/traces") == 2);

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
