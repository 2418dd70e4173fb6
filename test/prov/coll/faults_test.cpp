// Real processes that die, close, stop and run short. The simulator covers every moment and bound.

#include <fmt/core.h>
#include <sys/resource.h>

#include <list>
#include <thread>

#include "base/collective.hpp"
#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "tools/bench/exercise.hpp"

namespace sharp::test {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kVictim = 2;

// These wait for seconds, and many run at once.
void poll_calmly(const Node& node, const std::function<bool()>& done) {
  poll_until(
      [&] {
        for (int poll = 0; poll < 4; ++poll) node.progress();
        std::this_thread::sleep_for(1ms);
      },
      done);
}

int await_calmly(const Node& node, const Call& call) {
  poll_calmly(node, [&] { return call.completions > 0; });
  return call.error;
}

Membership join_calmly(Node& node, const std::vector<std::size_t>& ranks) {
  Call call;
  Membership member = node.start_join(ranks, call);
  expect(await_calmly(node, call) == 0, call.text);
  return member;
}

// One collective, in a group of its own.
struct Part {
  Part(const Membership& of, const tools::Exercise::Terms& terms, std::size_t rank)
      : member(&of), exercise(terms, rank) {
    exercise.fill(1);
    client::check(
        exercise.post(of.node->ep.get(), of.address, of.node->address_of[terms.root], &call),
        "a collective");
  }

  void expect_right() const {
    expect(await_calmly(*member->node, call) == 0, call.text);
    expect(!exercise.find_error(), "a wrong result");
  }

  const Membership* member;
  tools::Exercise exercise;
  Call call;
};

void expect_blames_victim(const Node& node, const Call& call) {
  expect(await_calmly(node, call) != 0, "it should have failed");
  expect(call.text.find("rank 2 ") != std::string::npos,
         "it does not name the member: " + call.text);
}

enum class Ending : std::uint8_t {
  killed_in_mid_transfer,
  killed_leaving_a_child,
  closes_endpoint
};

[[noreturn]] void meet_end(Ending ending, Node& node) {
  if (ending == Ending::closes_endpoint) {
    node.ep.reset();
    ::pause();
  }
  if (ending == Ending::killed_leaving_a_child && ::fork() == 0) {
    ::alarm(100);  // Or until the test closes what it reads.
    std::byte nothing{};
    static_cast<void>(::read(STDIN_FILENO, &nothing, 1));
    ::_exit(0);
  }
  for (int poll = 0; poll < 3; ++poll) node.progress();
  static_cast<void>(::raise(SIGKILL));
  ::_exit(1);
}

void survive(const Ranks& job, Node& node, std::size_t rank, Ending ending,
             const std::string& lane) {
  const std::size_t survivor = rank - (rank > kVictim ? 1 : 0);
  std::list<Membership> groups;
  for (std::size_t i = 0; i < kFabricCollectives; ++i) {
    groups.push_back(join_calmly(node, {0, 1, 2, 3}));
  }
  Part(groups.front(), {FI_ALLREDUCE, 4, 3000}, rank).expect_right();
  expect(node.traffic(lane.c_str()).sends > 0, "the data took another lane");
  std::optional<Membership> bystanders;
  if (rank != kVictim) bystanders = join_calmly(node, {0, 1, 3});
  job.arrive();
  poll_calmly(node, [&] { return job.arrivals() == 4; });

  std::list<Part> parts;
  if (rank != kVictim || ending == Ending::killed_in_mid_transfer) {
    for (const Membership& group : groups) {
      const auto collective = static_cast<fi_collective_op>(parts.size());
      parts.emplace_back(group, tools::Exercise::Terms{collective, 4, 150000, 1 + parts.size() % 2},
                         rank);
    }
  }
  if (rank == kVictim) meet_end(ending, node);

  std::list<Part> barriers;
  for (const Membership& group : groups) {
    barriers.emplace_back(group, tools::Exercise::Terms{FI_BARRIER, 4, 0}, rank);
  }
  Call joined;
  const Membership too_late = node.start_join({0, 1, 2, 3}, joined);
  Part(*bystanders, {FI_ALLREDUCE, 3, 3000}, survivor).expect_right();

  expect_blames_victim(node, joined);
  for (const Part& barrier : barriers) expect_blames_victim(node, barrier.call);
  for (const Part& part : parts) {
    part.call.error == 0 ? part.expect_right() : expect_blames_victim(node, part.call);
  }
  const Membership again = join_calmly(node, {0, 1, 3});
  Part(again, {FI_ALLREDUCE, 3, 30000}, survivor).expect_right();
}

TEST_CASE("survivors name a process that dies or closes, in each collective and in a join",
          "[faults][each lane]") {
  [[maybe_unused]] const IgnoreLeaks of_net;
  std::array<int, 2> orphans{};
  REQUIRE(::pipe(orphans.data()) == 0);
  std::list<std::pair<std::string, Ranks>> jobs;
  const auto start = [&](const std::string& lane, const std::string& inner, Ending ending) {
    const ScopedEnvironment environment(
        Variables{{"FI_SHARP_LANES", lane}, {"FI_SHARP_PEER_PROVIDER", inner}});
    auto& [title, job] = jobs.emplace_back();
    title = fmt::format("{} on {}, ending {}", lane, inner, static_cast<int>(ending));
    job.start(
        [&](std::size_t) {
          ::dup2(orphans[0], STDIN_FILENO);
          ::close(orphans[1]);
        },
        [&, &job = job](Node& node, std::size_t rank) { survive(job, node, rank, ending, lane); });
  };
  for (const std::string& lane : lanes_under_test()) {
    start(lane, plain_tcp(), Ending::killed_in_mid_transfer);
    if (lane != "verbs") start(lane, plain_tcp(), Ending::closes_endpoint);
    if (lane == "shm") start(lane, plain_tcp(), Ending::killed_leaving_a_child);
    if (lane == "peer") start(lane, "tcp;ofi_rxm", Ending::killed_in_mid_transfer);
  }
  for (auto& [title, job] : jobs) {
    CAPTURE(title);
    for (const std::size_t rank : {0U, 1U, 3U}) CHECK(job.children()[rank].succeeds());
  }
  for (const int end : orphans) ::close(end);
}

TEST_CASE("a process that is stopped for longer than any grace is not taken for dead", "[faults]") {
  [[maybe_unused]] const IgnoreLeaks of_net;
  std::list<Ranks> jobs;
  for (const char* lane : {"shm", "peer"}) {
    const ScopedEnvironment environment(
        Variables{{"FI_SHARP_LANES", lane}, {"FI_SHARP_CUTOFF", "4s"}});
    jobs.emplace_back().start(nothing, [&](Node& node, std::size_t rank) {
      const Membership group = join_calmly(node, {0, 1, 2, 3});
      if (rank == kVictim) static_cast<void>(::raise(SIGSTOP));
      Part(group, {FI_ALLREDUCE, 4, 150000}, rank).expect_right();
    });
  }
  for (Ranks& job : jobs) REQUIRE(::waitpid(job.children()[kVictim].pid(), nullptr, WUNTRACED) > 0);
  std::this_thread::sleep_for(5s);
  for (Ranks& job : jobs) ::kill(job.children()[kVictim].pid(), SIGCONT);
  for (Ranks& job : jobs) CHECK(job.succeeds());
}

TEST_CASE("fi_cancel ends a collective and those after it on all members, or a join", "[faults]") {
  World world(3, {.settings = {{"FI_SHARP_LANES", GENERATE("shm", "peer")}}});
  const Team team = world.join();
  std::list<Part> earlier;
  std::list<Part> canceled;
  for (const std::size_t rank : {0U, 1U, 2U}) {
    earlier.emplace_back(team[rank], tools::Exercise::Terms{FI_ALLREDUCE, 3, 100000}, rank);
    if (rank == 2) continue;
    canceled.emplace_back(team[rank], tools::Exercise::Terms{FI_ALLTOALL, 3, 100000}, rank);
    canceled.emplace_back(team[rank], tools::Exercise::Terms{FI_BARRIER, 3, 0}, rank);
  }
  REQUIRE(fi_cancel(&world[0].ep->fid, &canceled.front().call) == 0);
  for (const Part& part : canceled) {
    CHECK(world.await(part.call) == FI_ECANCELED);
    CHECK_THAT(part.call.text, contains("rank 0 canceled collective 1 (alltoall"));
  }
  for (const Part& part : earlier) {
    CHECK(world.await(part.call) == 0);
    CHECK_FALSE(part.exercise.find_error());
  }

  std::array<Call, 2> joins;
  const Membership first = world.start_join(0, {0, 1}, joins[0]);
  REQUIRE(fi_cancel(&world[0].ep->fid, joins.data()) == 0);
  CHECK(world.await(joins[0]) == FI_ECANCELED);
  const Membership second = world.start_join(1, {0, 1}, joins[1]);
  CHECK(world.await(joins[1]) == FI_ECANCELED);
  CHECK(world.reduces_correctly(world.join({0, 1}), 10));
}

TEST_CASE("different members under one key are an error, even between strangers", "[faults]") {
  World world(3);
  std::array<Call, 3> calls;
  const std::array members{world.start_join(0, {0, 1}, calls[0], "key"),
                           world.start_join(1, {0, 1}, calls[1], "key"),
                           world.start_join(2, {0, 1, 2}, calls[2], "key")};
  CHECK(world.await(calls[2]) == FI_EINVAL);
  CHECK_THAT(calls[2].text, contains("comm_key: rank 2 lists 3"));
}

void use_up_descriptors() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = 128;
  expect(::setrlimit(RLIMIT_NOFILE, &limit) == 0, "cannot lower the limit");
  while (::dup(STDERR_FILENO) >= 0) {
  }
}

TEST_CASE("a rank that needs a connection and is out of descriptors says so", "[faults]") {
  const bool has_joined = GENERATE(false, true);
  const ScopedEnvironment environment(
      Variables{{"FI_SHARP_LANES", "peer"}, {"FI_SHARP_ALGO", "flat"}, {"FI_SHARP_TIMEOUT", "3s"}});
  // In a join of eight, a rank connects to those 1, 2 and 4 places from it, but not 3.
  CHECK(Child([&] {
          World world(8);
          Team team = has_joined ? world.join() : Team();
          use_up_descriptors();
          std::vector<Call> calls(8);
          for (std::size_t rank = 0; rank < calls.size(); ++rank) {
            if (has_joined) {
              team[rank].barrier(calls[rank]);
            } else {
              team.push_back(world.start_join(rank, first_nodes(8), calls[rank]));
            }
          }
          for (const Call& call : calls) {
            expect(world.await(call) != 0 && call.text.find("raise ulimit -n") != std::string::npos,
                   "it says: " + call.text);
          }
        }).succeeds());
}

TEST_CASE("each rank's error about a mismatch starts with its own call", "[faults]") {
  World world(5);
  const Team team = world.join();
  std::vector<Call> calls(team.size());
  int value = 0;
  for (std::size_t rank = 1; rank < team.size(); ++rank) team[rank].barrier(calls[rank]);
  team[0].allreduce(&value, &value, 1, DataType::int32, ReduceOp::sum, calls[0]);
  for (std::size_t rank = 0; rank < team.size(); ++rank) {
    CHECK(world.await(calls[rank]) == FI_EINVAL);
    const std::string own = rank == 0 ? "allreduce of 1 FI_INT32 with FI_SUM" : "barrier";
    CHECK_THAT(calls[rank].text, Catch::Matchers::StartsWith("collective 0 (" + own + ") on rank " +
                                                             std::to_string(rank)));
  }
}

TEST_CASE("a rank that is out of descriptors makes the whole group do without shared memory",
          "[faults]") {
  Ranks job;
  job.start(nothing, [&](Node& node, std::size_t rank) {
    // The inner provider needs descriptors too, so its connections come first.
    std::array<Call, 2 * Ranks::kCount> calls;
    for (std::size_t other = 0; other < Ranks::kCount; ++other) {
      poll_until([&] { node.progress(); },
                 [&] {
                   return other == rank || fi_send(node.ep.get(), nullptr, 0, nullptr,
                                                   node.address_of[other], &calls[other]) == 0;
                 });
      if (other != rank) {
        fi_recv(node.ep.get(), nullptr, 0, nullptr, FI_ADDR_UNSPEC, &calls[Ranks::kCount + other]);
      }
    }
    for (std::size_t i = 0; i < calls.size(); ++i) {
      expect(i % Ranks::kCount == rank || node.await(calls[i]) == 0, "no connection");
    }
    if (rank == kVictim) use_up_descriptors();
    const Membership member = node.join_all();
    check_sums(member, rank, Ranks::kCount, 4);
    expect(node.traffic("shm").sends == 0 && node.traffic("peer").sends > 0,
           "it took another lane");
  });
  CHECK(job.succeeds());
}

}  // namespace
}  // namespace sharp::test
