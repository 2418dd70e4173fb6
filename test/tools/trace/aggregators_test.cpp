// What sharp-trace makes of aggregators. The daemon's files come from its own recorder.

#include <fstream>
#include <map>
#include <memory>
#include <span>
#include <sstream>

#include "aggregation/recorder.hpp"
#include "support/catch.hpp"
#include "support/scratch.hpp"
#include "tools/trace/made_up.hpp"
#include "tools/trace/reading.hpp"

namespace sharp::test {
namespace {

using aggregation::Frame;
using aggregation::Grant;
using aggregation::Request;
using aggregation::SessionRecorder;

constexpr std::uint32_t kFragmentBytes = 240;
constexpr aggregation::JobKey kKey{0x1122334455667788, 0x0badc0de0badc0de};

// As if mpirun had started it beside the job.
struct LaunchedPlatform final : Platform {
  void warn(std::string_view text) override { FAIL(text); }
  void inform(std::string_view /*text*/) override {}
  std::string host_name() override { return "spare"; }
  Environment environment(std::string_view /*prefix*/) override {
    return {{"OMPI_COMM_WORLD_RANK", "3"}, {"OMPI_COMM_WORLD_SIZE", "4"}};
  }
};

// Three ranks, each on its own host, and an aggregator that listens on a wildcard.
struct Aggregated : Scratch {
  static Request request_of(const MadeUpProcess& rank) {
    Request request{.job = kKey,
                    .group = rank.group.group,
                    .hosts = rank.group.size,
                    .ranks = rank.group.size,
                    .host = rank.group.rank,
                    .rank = rank.group.rank};
    fmt::format_to(request.host_name.data(), "node{}", rank.group.rank);
    return request;
  }

  static Frame frame_of(std::uint32_t number) {
    return {.size = kFragmentBytes, .sequence = 9 + number, .number = number};
  }

  std::unique_ptr<SessionRecorder> open(std::span<const MadeUpProcess> ranks, std::uint64_t id) {
    auto session = std::make_unique<SessionRecorder>(recorder, request_of(ranks.front()),
                                                     Grant{id, 4096, 2, 0, 0});
    for (const MadeUpProcess& rank : ranks) session->admitted(request_of(rank));
    return session;
  }

  static void fold(SessionRecorder& session, Rank hosts, std::uint32_t number) {
    for (Rank host = 0; host < hosts; ++host) session.received(host, frame_of(number));
    session.sending(frame_of(number));
    for (Rank host = 0; host < hosts; ++host) session.sent(host, frame_of(number));
  }

  // A rank's records of an operand and its result. Returns the latter.
  static sharp_trace_record& offload(MadeUpProcess& rank, const std::string& aggregator,
                                     std::uint64_t session, std::uint32_t number) {
    const std::uint16_t text = rank.add_text(aggregator);
    for (const std::uint8_t direction : {SHARP_DIRECTION_SEND, SHARP_DIRECTION_RECEIVE}) {
      sharp_trace_record& record = rank.add(SHARP_TRACE_FRAGMENT, 103000, 100'000'000'000);
      record.text = text;
      record.as.fragment = {rank.group.group, 9 + number,          session, kFragmentBytes, number,
                            rank.group.rank,  SHARP_TRACE_NO_RANK, 0,       direction,      0};
    }
    return rank.records.back();
  }

  std::string diagnosis() const { return output_of(trace::write_diagnosis, path()); }

  std::vector<MadeUpProcess> job = made_up_job(3);
  LaunchedPlatform platform;
  aggregation::Recorder recorder{platform, {.folder = path()}, "0.0.0.0:7400"};
};

struct Served : Aggregated {
  // One fragment goes through this aggregator and one through another that leaves no file. A job
  // whose ranks are not traced here is stalled meanwhile.
  Served() {
    for (MadeUpProcess& rank : job) {
      rank.records[3].as.transfer.lane = SHARP_LANE_PEER;
      rank.records[3].as.transfer.bytes = 2 * kFragmentBytes;
      offload(rank, "agg:7400", 7, 0);
      offload(rank, "other:7400", 8, 0);
    }
    const auto session = open(job, 7);
    fold(*session, 3, 0);
    session->end(Status::ok, "node0 has left");
    fold(*foreign, 2, 0);
    foreign->received(0, frame_of(1));
  }

  std::unique_ptr<SessionRecorder> foreign = open(made_up_job(2, 2), 99);
};

TEST_CASE_METHOD(Served, "an aggregator has its share of the bytes, and no rank", "[aggregators]") {
  for (MadeUpProcess& rank : job) {
    rank.header.launcher_rank = 2 - rank.group.rank;
    rank.header.launcher_size = 3;
  }
  write_all(job, path());
  Json summary = summary_of(path());
  CHECK(summary["notes"].empty());
  CHECK(summary["program"] == "solver");
  CHECK(summary["size"] == 3);
  CHECK(summary["ranks"].size() == 3);
  CHECK(summary["stragglers"] == Json{0});
  CHECK(summary["ranks"][0]["sent"]["bytes"] == 9 * 8 + 4 * kFragmentBytes);
  REQUIRE(summary["aggregators"].size() == 2);
  Json& traced = summary["aggregators"]["agg:7400"];
  CHECK(traced["sent"]["bytes"] == 3 * kFragmentBytes);
  CHECK(traced["share"] == 0.25);
  CHECK(traced["sessions"] == 1);
  CHECK(traced["host"] == "spare");
  CHECK_FALSE(summary["aggregators"]["other:7400"].contains("host"));

  CHECK_THAT(output_of(trace::write_summary, path()), contains("50.0% went to 2 aggregators"));
  CHECK_THAT(output_of(trace::write_report, path()),
             contains("By aggregator") && contains("agg:7400"));
  CHECK_THAT(diagnosis(), contains("Nothing is stuck"));
}

TEST_CASE_METHOD(Served, "an aggregator's track has arrows that point forward in time",
                 "[aggregators]") {
  write_all(job, path());  // The ranks' calendar is years behind the aggregator's.
  const Json timeline = Json::parse(output_of(trace::write_perfetto, path()));
  std::vector<std::string> names;
  std::map<std::uint64_t, std::map<std::string, Json>> arrows;
  for (const Json& event : timeline["traceEvents"]) {
    if (event["name"] == "process_name") names.push_back(event["args"]["name"]);
    if (event.contains("id")) arrows[event["id"]][event["ph"]] = event;
  }
  REQUIRE(names.size() == 4);
  CHECK_THAT(names.back(), contains("aggregator agg:7400 (pid"));

  std::erase_if(arrows, [](const auto& arrow) { return arrow.second.size() < 2; });
  CHECK(arrows.size() == 6);
  for (auto& [id, ends] : arrows) {
    CHECK((ends["s"]["pid"] == 4) != (ends["f"]["pid"] == 4));
    CHECK(ends["s"]["ts"] < ends["f"]["ts"]);
  }

  CHECK_THAT(output_of(trace::write_csv, path()),
             contains("\nfragment,2,node,") && contains("\nresult,,spare,") &&
                 contains("node1, host 1 of 3, 2 slots of 4 KiB: node0 has left") &&
                 contains(",agg:7400,0x7,0\n") && !contains(",0x63,"));
}

TEST_CASE_METHOD(Served, "an aggregator's file alone shows all jobs, and never their keys",
                 "[aggregators]") {
  Json summary = summary_of(path());
  CHECK(summary["size"] == 0);
  CHECK(summary["aggregators"]["spare:7400"]["sessions"] == 2);
  CHECK(summary["aggregators"]["spare:7400"]["sent"]["bytes"] == 6 * kFragmentBytes);
  CHECK_THAT(diagnosis(), contains("rank 1 has not sent its host's operand. Its host is node1."));
  CHECK_NOTHROW(run_every_command(path()));

  std::stringstream file;
  file << std::ifstream(files().front()).rdbuf();
  REQUIRE(file.str().find("node1") != std::string::npos);
  for (const std::uint64_t& half : kKey) {
    CHECK(file.str().find(reinterpret_cast<const char*>(&half), 0, sizeof half) ==
          std::string::npos);
  }
}

TEST_CASE_METHOD(Aggregated, "an aggregator that served only other jobs is left out",
                 "[aggregators]") {
  open(made_up_job(2, 2), 99);
  write_all(job, path());
  CHECK(summary_of(path())["aggregators"].empty());
  CHECK_THAT(notes_of(path()), contains("1 aggregator recorded no session with this run"));
}

TEST_CASE_METHOD(Aggregated, "ranks wait for an aggregator, which waits for a host",
                 "[aggregators]") {
  const auto session = open(job, 7);
  for (std::uint32_t number = 0; number < 3; ++number) fold(*session, 3, number);
  for (const Rank rank : {0U, 2U}) {
    job[rank].calls = 12;
    job[rank].add_allreduce(200000, 0).status = SHARP_UCS_INPROGRESS;
    offload(job[rank], "agg:7400", 7, 3).status = SHARP_UCS_INPROGRESS;
    session->received(rank, frame_of(3));
  }
  for (MadeUpProcess& killed : job) {
    killed.records.front().status = SHARP_UCS_INPROGRESS;
    killed.header.exited = 0;
  }
  write_all(job, path());
  // Reading the file in the writer's process releases its lock, so it passes for a killed one.
  CHECK_THAT(diagnosis(),
             contains("ranks 0, 2: waiting for results from the aggregator at agg:7400.") &&
                 contains("The aggregator at agg:7400 was waiting in collective 12 of group") &&
                 contains("rank 1 has not sent its host's operand. Its host is node1.") &&
                 !contains("node0") && contains("on spare) died with sessions open"));

  // A host is not to blame for an operand that the aggregator has not read.
  offload(job[1], "agg:7400", 7, 3).status = SHARP_UCS_INPROGRESS;
  write_all(job, path());
  CHECK_THAT(diagnosis(), contains("rank 1 has sent its host's operand, which has not been"));
  job[1].records.back().status = SHARP_UCS_ERR_UNREACHABLE;
  write_all(job, path());
  CHECK_THAT(diagnosis(), contains("died with sessions open") && !contains("operand"));
}

TEST_CASE_METHOD(Aggregated, "hosts that never connect, refusals and time-outs are findings",
                 "[aggregators]") {
  const auto incomplete = open(std::span(job).first(2), 7);
  open(job, 8)->end(Status::unreachable, "node2 is cut off");
  recorder.refused(request_of(job[1]), Error(Status::no_memory, "it is out of memory"));
  offload(job[0], "other:7400", 9, 0).status = SHARP_UCS_ERR_TIMED_OUT;
  write_all(job, path());
  CHECK_THAT(diagnosis(),
             contains("host 2 of the group, counting from 0, never connected.") &&
                 contains("ranks 0-2 with spare:7400: it ended a session: node2 is cut off.") &&
                 contains("rank 1 with spare:7400: it refused a session: it is out of memory.") &&
                 contains("rank 0 with other:7400: fragments ended with UCS_ERR_TIMED_OUT."));
  CHECK(summary_of(path())["aggregators"]["spare:7400"]["refusals"] == 1);
}

}  // namespace
}  // namespace sharp::test
