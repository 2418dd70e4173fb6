// Real jobs, and what sharp-trace makes of their files.

#include <fcntl.h>
#include <sched.h>

#include <fstream>

#include "support/catch.hpp"
#include "support/ranks.hpp"
#include "support/scratch.hpp"
#include "tools/trace/reading.hpp"

namespace sharp::test {
namespace {

using namespace std::chrono_literals;

struct Traced {
  Scratch scratch;
  ScopedEnvironment environment{{{"FI_SHARP_TRACE", scratch.path()}}};
};

void barrier(const Membership& member) {
  Call call;
  expect(member.barrier(call) == 0 && member.node->await(call) == 0, "the barrier failed");
}

TEST_CASE_METHOD(Traced, "the summary counts the application's calls and each lane's bytes",
                 "[recording]") {
  const std::string lane = GENERATE(from_range(lanes_under_test()));
  CAPTURE(lane);
  const ScopedEnvironment settings({{"FI_SHARP_LANES", lane}, {"FI_SHARP_ALGO", "ring"}});
  Ranks ranks;
  ranks.start(nothing, [](Node& node, std::size_t rank) {
    const Membership member = node.join_all();
    check_sums(member, rank, 4, 3);  // Of 0, 200000 and 2 elements.
    barrier(member);
  });
  REQUIRE(ranks.succeeds());
  CHECK(scratch.files().size() == 4);

  Json summary = summary_of(scratch.path());
  CHECK(summary["collectives"]["allreduce"]["calls"] == 12);
  CHECK(summary["collectives"]["allreduce"]["bytes"] == 4 * 200002 * 8);
  CHECK(summary["collectives"]["barrier"]["calls"] == 4);
  CHECK(summary["lanes"].size() == 1);
  CHECK(summary["lanes"][lane]["sent"]["bytes"] == 6 * 200002 * 8);
  CHECK(summary["lanes"][lane]["received"] == summary["lanes"][lane]["sent"]);
  CHECK(summary["point_to_point"]["transfers"] == 0);
  CHECK(summary["dropped"] == 0);
  CHECK(summary["notes"].empty());
  CHECK_THAT(output_of(trace::write_diagnosis, scratch.path()), contains("Nothing is stuck"));

  // Each arrow has one start and one end, in that order as far as two TraceClocks can tell.
  constexpr double kClockError = 4;  // Microseconds.
  std::map<std::uint64_t, std::map<std::string, std::vector<double>>> arrows;
  const Json timeline = Json::parse(output_of(trace::write_perfetto, scratch.path()));
  for (const Json& event : timeline["traceEvents"]) {
    if (event.contains("id")) arrows[event["id"]][event["ph"]].push_back(event["ts"]);
  }
  CHECK(arrows.size() == summary["lanes"][lane]["sent"]["transfers"]);
  for (auto& [id, ends] : arrows) {
    REQUIRE(ends["s"].size() == 1);
    REQUIRE(ends["f"].size() == 1);
    REQUIRE(ends["s"][0] <= ends["f"][0] + kClockError);
  }
}

TEST_CASE_METHOD(Traced, "point-to-point is counted, and no payload is kept", "[recording]") {
  static constexpr std::string_view kSecret = "top-secret-bytes";
  Ranks ranks;
  ranks.start(nothing, [](Node& node, std::size_t rank) {
    const Membership member = node.join_all();
    std::array<char, 64> buffer{};
    std::array<Call, 3> calls;
    expect(fi_recv(node.ep.get(), buffer.data(), buffer.size(), nullptr, FI_ADDR_UNSPEC,
                   calls.data()) == 0,
           "fi_recv failed");
    poll_until([&] { node.progress(); },
               [&] {
                 return fi_send(node.ep.get(), kSecret.data(), kSecret.size(), nullptr,
                                node.address_of[(rank + 1) % 4], &calls[1]) == 0;
               });
    expect(node.await(calls[0]) == 0 && node.await(calls[1]) == 0, "the transfers failed");
    member.allreduce(kSecret.data(), buffer.data(), kSecret.size(), DataType::uint8, ReduceOp::bor,
                     calls[2]);
    expect(node.await(calls[2]) == 0, "the allreduce failed");
  });
  REQUIRE(ranks.succeeds());

  Json summary = summary_of(scratch.path());
  CHECK(summary["point_to_point"]["sent"] == Json{{"transfers", 4}, {"bytes", 64}});
  CHECK(summary["point_to_point"]["bytes"] == 128);
  CHECK_THAT(
      output_of(trace::write_csv, scratch.path()),
      contains("\npoint_to_point,3,") && contains("UCS_OK,0,send,,zcopy,active message,16,"));
  for (const auto& path : scratch.files()) {
    const std::string bytes(std::istreambuf_iterator<char>(std::ifstream(path).rdbuf()), {});
    CHECK(bytes.find(kSecret.substr(0, 8)) == std::string::npos);
  }
}

TEST_CASE_METHOD(Traced, "an MPI adds its calls through the extension", "[recording]") {
  Ranks ranks;
  ranks.start(nothing, [](Node& node, std::size_t) {
    const sharp_ops_ep& ops = *node.extension();
    fid_ep* ep = node.ep.get();
    sharp_trace_mpi call{};
    call.bytes = 8;
    sharp_trace_record* record = nullptr;
    expect(ops.trace_mpi(ep) == 0, "trace_mpi failed");
    barrier(node.join_all());
    expect(ops.begin_mpi(ep, nullptr, "", &call, &record) == -FI_EINVAL &&
               ops.end_mpi(ep, nullptr, 0) == -FI_EINVAL,
           "a null argument was taken");
    for (const int has_failed : {0, 1}) {
      expect(ops.begin_mpi(ep, "MPI_Send", "", &call, &record) == 0 &&
                 ops.end_mpi(ep, record, has_failed) == 0,
             "a call was not recorded");
    }
  });
  REQUIRE(ranks.succeeds());
  Json sends = summary_of(scratch.path())["mpi"]["MPI_Send"];
  CHECK(sends["calls"] == 8);
  CHECK(sends["bytes"] == 64);
  CHECK(sends["failed"] == 4);
}

TEST_CASE_METHOD(Traced, "what does not fit is counted and reported", "[recording]") {
  const ScopedEnvironment settings(Variables{{"FI_SHARP_TRACE_SIZE", "64k"}});
  Ranks ranks;
  ranks.start(nothing, [](Node& node, std::size_t) {
    const Membership member = node.join_all();
    for (int call = 0; call < 1000; ++call) barrier(member);
  });
  REQUIRE(ranks.succeeds());
  for (const auto& path : scratch.files()) CHECK(std::filesystem::file_size(path) <= 65536);
  Json summary = summary_of(scratch.path());
  CHECK(summary["dropped"] > 4000);
  CHECK(summary["size"] == 4);
  CHECK(summary["sizes"][0]["algorithms"].size() == 1);
  CHECK_THAT(summary["notes"].dump(), contains("dropped") && contains("FI_SHARP_TRACE_SIZE"));
}

TEST_CASE("a job whose folder cannot be made runs as ever", "[recording]") {
  const ScopedEnvironment settings(Variables{{"FI_SHARP_TRACE", "/dev/null/traces"}});
  Ranks ranks;
  ranks.start(nothing,
              [](Node& node, std::size_t rank) { check_sums(node.join_all(), rank, 4, 3); });
  CHECK(ranks.succeeds());
}

// NOLINTNEXTLINE(misc-use-internal-linkage)
[[gnu::noinline]] void solve_slowly(const Membership& member, std::size_t rank) {
  for (int call = 0; call < 5; ++call) {
    if (rank == 2) std::this_thread::sleep_for(100ms);
    barrier(member);
  }
}

TEST_CASE_METHOD(Traced, "the rank that sleeps is the straggler, and its caller is named",
                 "[recording]") {
  const ScopedEnvironment settings(Variables{{"FI_SHARP_TRACE_STACKS", "1"}});
  Ranks ranks;
  ranks.start(nothing, [](Node& node, std::size_t rank) { solve_slowly(node.join_all(), rank); });
  REQUIRE(ranks.succeeds());
  Json summary = summary_of(scratch.path());
  CHECK(summary["stragglers"][0] == 2);
  CHECK(summary["callers"][0]["calls"] == 20);
  CHECK_THAT(summary["callers"][0]["called_from"], contains("solve_slowly at recording_test.cpp:"));
}

// Moves the calling process to a monotonic clock that is ahead by so many seconds.
bool move_clock(std::size_t seconds) {
  if (::unshare(::geteuid() == 0 ? CLONE_NEWTIME : CLONE_NEWTIME | CLONE_NEWUSER) != 0) {
    return false;
  }
  std::ofstream("/proc/self/timens_offsets") << "monotonic " << seconds << " 0\n";
  return ::setns(::open("/proc/self/ns/time_for_children", O_RDONLY | O_CLOEXEC), CLONE_NEWTIME) ==
         0;
}

// A kernel without time namespaces leaves the arithmetic to the test on made-up traces.
TEST_CASE_METHOD(Traced, "joins align clocks that are hours apart", "[recording]") {
  const bool can_move =
      Child([] { expect(move_clock(1), "there are no time namespaces"); }).succeeds();
  const ScopedEnvironment settings(Variables{{"FI_SHARP_LANES", "peer"}});
  Ranks ranks;
  ranks.start(
      [&](std::size_t rank) { expect(!can_move || move_clock(3600 * rank), "the clock stayed"); },
      [](Node& node, std::size_t) { barrier(node.join_all()); });
  REQUIRE(ranks.succeeds());

  const trace::Job job(scratch.path());
  CHECK(job.alignment().clocks == (can_move ? 4 : 1));
  CHECK(job.alignment().unaligned == 0);
  // These all have one calendar, so that gives the truth, to within the time to read two clocks.
  const auto miss = [](const trace::Process& process) {
    return static_cast<std::int64_t>(process.job_time(process.header().started) -
                                     process.header().started_wall);
  };
  for (const trace::Process& process : job.processes()) {
    CHECK(std::cmp_less(std::abs(miss(process)), job.alignment().error + 50'000'000));
  }
}

}  // namespace
}  // namespace sharp::test
