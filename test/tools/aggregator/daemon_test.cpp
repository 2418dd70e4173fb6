// What the daemon does for the hosts of its sessions.

#include <linux/filter.h>
#include <sys/socket.h>

#include <random>

#include "reduce/pair_kernels.hpp"
#include "tools/aggregator/scripted_daemon.hpp"

namespace sharp::test {
namespace {

// Its kernel answers nothing from now on.
void cut_off(const ScriptedHost& host) {
  sock_filter drop{BPF_RET | BPF_K, 0, 0, 0};
  const sock_fprog program{1, &drop};
  REQUIRE(::setsockopt(host.socket(), SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program) == 0);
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

}  // namespace
}  // namespace sharp::test
