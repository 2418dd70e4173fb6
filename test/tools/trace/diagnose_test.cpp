// Real jobs that hang, and what sharp-trace says of them.

#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "support/scratch.hpp"
#include "tools/trace/reading.hpp"

namespace sharp::test {
namespace {

using namespace std::chrono_literals;
using Parts = std::map<std::string, std::set<int>>;

[[noreturn]] void poll_for_ever(const Node& node) {
  for (;; std::this_thread::sleep_for(1ms)) node.progress();
}

struct Hung {
  // After three good sums, each rank runs `fourth`, which starts a call or does not.
  template <class Fourth>
  void run(Fourth fourth) {
    ranks.start(nothing, [&](Node& node, std::size_t rank) {
      const Membership member = node.join_all();
      check_sums(member, rank, 4, 3);
      fourth(member, rank);
      ranks.arrive();
      poll_for_ever(node);
    });
    ranks.await_arrivals(4);
  }

  void start_sum(const Membership& member, std::size_t count = 4) {
    member.allreduce(data.data(), data.data(), count, DataType::float64, ReduceOp::sum, call);
  }

  [[noreturn]] void sleep_for_ever() const {
    ranks.arrive();
    for (;;) ::pause();
  }

  void kill_all() {
    for (const Child& child : ranks.children()) ::kill(child.pid(), SIGSTOP);
    for (Child& child : ranks.children()) child.kill();
  }

  // Of the first finding.
  Parts parts() const {
    Parts found;
    Json report = Json::parse(output_of(trace::write_diagnosis_json, scratch.path()));
    for (const Json& statement : report["findings"][0]["statements"]) {
      for (const int rank : statement["ranks"]) found[statement["part"]].insert(rank);
    }
    return found;
  }

  // The ranks take a moment to settle, and longer on a busy machine.
  void await_parts(const Parts& expected) const {
    poll_until([] { std::this_thread::sleep_for(20ms); }, [&] { return parts() == expected; });
  }

  std::string words() const { return output_of(trace::write_diagnosis, scratch.path()); }

  Scratch scratch;
  ScopedEnvironment environment{{{"FI_SHARP_TRACE", scratch.path()}, {"FI_SHARP_ALGO", "flat"}}};
  Ranks ranks;
  std::array<double, 8> data{};
  Call call;
};

TEST_CASE_METHOD(Hung, "a rank that never entered is named, alive and after SIGKILL",
                 "[diagnose]") {
  run([&](const Membership& member, std::size_t rank) {
    if (rank == 2) sleep_for_ever();
    start_sum(member);
  });
  await_parts({{"never_entered", {2}}, {"waiting", {0, 1, 3}}});
  CHECK_THAT(words(), contains("Collective 3 of group") &&
                          contains("allreduce of 4 double with sum") &&
                          contains("rank 2 never entered it") && contains("has not polled for") &&
                          contains("ranks 0, 1, 3: waiting for data from rank 2 over shm"));
  CHECK(summary_of(scratch.path())["collectives"]["allreduce"]["unfinished"] == 3);

  kill_all();
  CHECK(parts()["never_entered"] == std::set{2});
  CHECK_THAT(words(), contains("rank 2 never entered it") && contains("before the others"));
}

TEST_CASE_METHOD(Hung, "a rank that has died is named", "[diagnose]") {
  const bool enters = GENERATE(false, true);
  run([&](const Membership& member, std::size_t rank) {
    if (rank == 1 || (rank == 2 && !enters)) return;
    start_sum(member);
  });
  ranks.children()[2].kill();
  CHECK(parts()["died"] == std::set{2});
  CHECK(parts()["never_entered"] == std::set{1});
  CHECK_THAT(words(), contains(enters ? "rank 2 died in it" : "rank 2 died, and never entered it"));
}

TEST_CASE_METHOD(Hung, "a rank that stopped is named, and its time goes on", "[diagnose]") {
  run([&](const Membership& member, std::size_t rank) {
    if (rank != 2) ranks.await_arrivals(1);
    start_sum(member);
    if (rank == 2) sleep_for_ever();
  });
  await_parts({{"stopped", {2}}, {"finished", {0, 1, 3}}});
  CHECK_THAT(words(), contains("rank 2 entered it, and then stopped") &&
                          contains("was still waiting after") && !contains(" ns.") &&
                          !contains(" us."));
}

TEST_CASE_METHOD(Hung, "a rank with different arguments is named", "[diagnose]") {
  run([&](const Membership& member, std::size_t rank) { start_sum(member, rank == 2 ? 8 : 4); });
  await_parts({{"different_arguments", {2}}, {"failed", {0, 1, 3}}});
  CHECK_THAT(words(),
             contains("rank 2 called it with different arguments: allreduce of 8 double") &&
                 contains("UCS_ERR_REJECTED"));
}

TEST_CASE_METHOD(Hung, "a rank that never joined is named", "[diagnose]") {
  ranks.start(nothing, [&](Node& node, std::size_t rank) {
    if (rank == 2) sleep_for_ever();
    ranks.arrive();
    node.join_all();
  });
  ranks.await_arrivals(4);
  await_parts({{"never_entered", {2}}, {"waiting", {0, 1, 3}}});
  kill_all();
  CHECK_THAT(words(), contains("A join of 4 members") && contains("rank 2 never entered it"));
  CHECK(notes_of(scratch.path()) == "[]");
}

TEST_CASE_METHOD(Hung, "groups entered in different orders are shown to be so", "[diagnose]") {
  run([&](const Membership& member, std::size_t rank) {
    static const Membership other = member.node->join_all();
    start_sum(rank == 2 ? other : member);
  });
  CHECK_THAT(words(),
             contains("rank 2 never entered it") && contains("It is in collective 0 of group"));
}

TEST_CASE_METHOD(Hung, "a job in which nothing is recorded is not said to be well", "[diagnose]") {
  run([](const Membership&, std::size_t) {});
  CHECK(parts() == Parts{{"silent", {0, 1, 2, 3}}});
  CHECK_THAT(words(), contains("cannot show") && !contains("Nothing is stuck"));
}

TEST_CASE_METHOD(Hung, "a job that is merely busy is not said to be stuck", "[diagnose]") {
  ranks.start(nothing, [&](Node& node, std::size_t rank) {
    const Membership member = node.join_all();
    ranks.arrive();
    for (;; std::this_thread::sleep_for(rank * 1ms)) check_sums(member, rank, 4, 1);
  });
  ranks.await_arrivals(4);
  poll_until([] {}, [&] { return words().starts_with("Nothing is stuck"); });
  CHECK_THAT(output_of(trace::write_summary, scratch.path()), contains("still running"));
}

}  // namespace
}  // namespace sharp::test
