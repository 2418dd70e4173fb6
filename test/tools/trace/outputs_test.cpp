#include <random>

#include "support/catch.hpp"
#include "support/scratch.hpp"
#include "tools/trace/histogram.hpp"
#include "tools/trace/made_up.hpp"
#include "tools/trace/reading.hpp"

namespace sharp::test {
namespace {

TEST_CASE("a trace of format 1 opens whole", "[outputs]") {
  const std::string folder = SHARP_FIXTURES "/version-1";
  Json summary = summary_of(folder);
  CHECK(summary["notes"].empty());
  CHECK(summary["size"] == 3);
  CHECK(summary["collectives"]["allreduce"]["calls"] == 24);
  CHECK(summary["collectives"]["allreduce"]["bytes"] == 12 * (8 + 65536));
  CHECK(summary["collectives"]["barrier"]["calls"] == 24);
  CHECK(summary["lanes"]["shm"]["sent"] == summary["lanes"]["shm"]["received"]);
  CHECK(summary["lanes"]["shm"]["bytes"] == 2097536);
  CHECK(summary["records"] == 327);
  CHECK_NOTHROW(run_every_command(folder));
}

TEST_CASE("percentiles are within 1.6% of the truth", "[outputs]") {
  std::mt19937_64 random(1);
  trace::Histogram histogram;
  std::vector<std::uint64_t> values;
  for (int i = 0; i < 10000; ++i) {
    histogram.add(values.emplace_back(random() >> (8 + random() % 56)));
  }
  std::ranges::sort(values);
  for (std::size_t percent = 1; percent <= 100; ++percent) {
    CHECK(static_cast<double>(histogram.percentile(static_cast<double>(percent))) ==
          Approx(values[percent * 100 - 1]).epsilon(0.016));
  }
}

TEST_CASE_METHOD(Scratch, "the last to call is blamed for the others' wait", "[outputs]") {
  const std::uint32_t size = GENERATE(4U, 512U);
  write_all(made_up_job(size), path());
  Json summary = summary_of(path());
  CHECK(summary["stragglers"] == Json{size - 1});
  CHECK(summary["ranks"][size - 1]["came_last"] == 10);
  CHECK(summary["ranks"][size - 1]["kept_waiting_ns"] == 30000);
  CHECK(summary["ranks"][0]["latency_ns"]["p50"] == 4000);
  CHECK(summary["sizes"][0]["up_to_bytes"] == 8);

  const std::string page = output_of(trace::write_report, path());
  CHECK_THAT(page,
             contains(size == 4 ? "rank 3 to rank 0: 80 B" : "ranks 508-511 to ranks 0-3: 80 B"));
  CHECK_THAT(page, !contains("<script") && !contains("src=") && !contains("href="));
  CHECK(page.size() < 1'000'000);
}

TEST_CASE_METHOD(Scratch, "a late rank that nobody waited for is not blamed", "[outputs]") {
  std::vector job{MadeUpProcess(0, 2), MadeUpProcess(1, 2)};
  job[0].add_allreduce(100, 200);
  job[1].add_allreduce(900, 950);
  write_all(job, path());
  CHECK(summary_of(path())["stragglers"].empty());
}

TEST_CASE_METHOD(Scratch, "joins set clocks right where calendars are wrong", "[outputs]") {
  // A chain of three hosts, whose calendars are seconds out. Messages take 700 ns each way.
  std::vector<MadeUpProcess> job = made_up_job(3);
  const std::array<std::int64_t, 3> leads{0, 5'000'000'000, -3'000'000'000};
  for (std::uint32_t rank = 0; rank < 3; ++rank) {
    MadeUpProcess& process = job[rank];
    for (const std::uint32_t peer : {rank - 1, rank + 1}) {
      if (peer < 3) {
        process.add(SHARP_TRACE_CLOCK, 0, 0).as.clock = {1000 + peer,
                                                         leads[rank] - leads[peer] + 700};
      }
    }
    const auto lead = static_cast<std::uint64_t>(leads[rank]);
    for (sharp_trace_record& record : process.records) {
      record.begin += lead;
      record.end += lead;
    }
    process.header.started += lead;
    process.header.exited += lead;
    process.header.started_wall += std::uint64_t{rank % 2} * 2'000'000'000;
    process.header.clock = rank;
  }
  write_all(job, path());
  Json summary = summary_of(path());
  CHECK(summary["stragglers"] == Json{2});
  CHECK(summary["ranks"][2]["kept_waiting_ns"] == 30000);
  CHECK(summary["clock_error_ns"] == 1400);
}

TEST_CASE_METHOD(Scratch, "the launcher's ranks are used where there are any", "[outputs]") {
  std::vector<MadeUpProcess> job = made_up_job(3);
  for (MadeUpProcess& process : job) {
    process.header.launcher_rank = 2 - process.group.rank;
    process.header.launcher_size = 3;
  }
  write_all(job, path());
  CHECK(summary_of(path())["stragglers"] == Json{0});
}

TEST_CASE_METHOD(Scratch, "names stay text", "[outputs]") {
  const std::string hostile = "=cmd|'<img src=x>\",\\\x1b[2J\xc2\x9b\xff";
  const std::string cleaned = "=cmd|'<img src=x>\",\\?[2J?\xef\xbf\xbd";
  std::vector<MadeUpProcess> job = made_up_job(2);
  for (MadeUpProcess& process : job) {
    hostile.copy(process.header.host, hostile.size());
    hostile.copy(process.header.program, hostile.size());
    const std::uint16_t text = process.add_text(hostile);
    const std::uint16_t stack = process.add_text("10 ab /" + hostile + "\n");
    sharp_trace_record& call = process.add_allreduce(200000, 200000);
    call.text = text;
    call.as.collective.stack = stack;
    sharp_trace_record& join = process.add(SHARP_TRACE_JOIN, 0, 0);
    join = {join.type, SHARP_UCS_ERR_TIMED_OUT, text, 1, join.begin,
            join.end,  {.group = process.group}};
  }
  write_all(job, path());

  CHECK(summary_of(path())["ranks"][0]["host"] == cleaned);
  CHECK_NOTHROW(run_every_command(path()));
  CHECK_THAT(output_of(trace::write_summary, path()), contains(cleaned) && !contains("\x1b"));
  CHECK_THAT(output_of(trace::write_diagnosis, path()), contains(cleaned) && !contains("\x1b"));
  CHECK_THAT(output_of(trace::write_report, path()),
             contains("&#60;img src=x&#62;") && !contains("<img"));
  CHECK_THAT(output_of(trace::write_csv, path()),
             contains(R"(,"'=cmd|'<img src=x>"",\)") && !contains(",=") && !contains(",\"="));
}

}  // namespace
}  // namespace sharp::test
