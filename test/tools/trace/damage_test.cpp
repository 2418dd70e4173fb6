#include <sys/stat.h>

#include <random>

#include "support/catch.hpp"
#include "support/scratch.hpp"
#include "tools/trace/made_up.hpp"
#include "tools/trace/reading.hpp"

namespace sharp::test {
namespace {

namespace fs = std::filesystem;

struct Damaged : Scratch {
  int calls(std::size_t run = trace::Job::kLatestRun) const {
    return summary_of(path(), run)["collectives"]["allreduce"]["calls"];
  }

  std::vector<MadeUpProcess> job = made_up_job(4);
};

TEST_CASE_METHOD(Damaged, "a truncated file gives what it has", "[damage]") {
  write_all(job, path());
  const std::string file = job[1].write(path());
  fs::resize_file(file, 256 + 80 * 12 + 40);
  CHECK(calls() == 35);
  CHECK_THAT(notes_of(path()), contains("1-1.trace is truncated: 10 records"));

  fs::resize_file(file, 100);
  CHECK(calls() == 30);
  CHECK_THAT(notes_of(path()),
             contains("truncated within its header") && contains("rank 1 is missing"));
}

TEST_CASE_METHOD(Damaged, "corrupt records are left out and counted", "[damage]") {
  std::memset(&job[0].records[2], 0xa5, sizeof(sharp_trace_record));
  job[0].records[4].as.collective.rank = 4;
  write_all(job, path());
  CHECK(calls() == 38);
  CHECK_THAT(notes_of(path()), contains("1-0.trace is corrupt in places: 2 records"));
}

TEST_CASE_METHOD(Damaged, "files that are not traces are named and passed over", "[damage]") {
  write_all(job, path());
  std::ofstream(path() + "/notes.trace") << "hello";
  std::ofstream(path() + "/empty.trace") << "";
  REQUIRE(::mkfifo((path() + "/pipe.trace").c_str(), 0600) == 0);
  CHECK(calls() == 40);
  CHECK_THAT(notes_of(path()), contains("notes.trace is left out: it is not a trace") &&
                                   contains("empty.trace is left out: it is empty") &&
                                   contains("pipe.trace is left out: it is not a plain file"));
}

TEST_CASE_METHOD(Damaged, "a newer format is refused by name, and a longer one is read",
                 "[damage]") {
  job[0].header.version = 2;
  job[0].write(path());
  CHECK_THROWS_WITH(calls(), contains("version 2") && contains("newer sharp-trace"));

  job[1].header.header_size += 24;
  job[1].header.record_size += 16;
  job[1].add(SHARP_TRACE_EMPTY, 0, 0).type = 99;
  job[1].records[3].as.transfer.lane = 9;
  write_all(job, path());
  CHECK(calls() == 30);
  CHECK(summary_of(path())["lanes"]["lane 9"]["bytes"] == 8);
  CHECK_THAT(notes_of(path()), contains("version 2") && contains("1 record of unknown types"));
}

TEST_CASE_METHOD(Damaged, "a missing rank is noted, and suspected of a hang", "[damage]") {
  job.erase(job.begin() + 2);
  for (MadeUpProcess& process : job) process.add_allreduce(200000, 0).status = SHARP_UCS_INPROGRESS;
  write_all(job, path());
  CHECK_THAT(notes_of(path()), contains("rank 2 is missing"));
  CHECK_THAT(output_of(trace::write_diagnosis, path()), contains("rank 2 left no trace"));
}

TEST_CASE_METHOD(Damaged, "runs in one folder are told apart", "[damage]") {
  write_all(job, path());
  write_all(made_up_job(2, 2), path());
  CHECK_THAT(notes_of(path()), contains("holds 2 runs") && contains("--run"));
  CHECK(calls() == 20);
  CHECK(calls(1) == 40);
  CHECK(calls(trace::Job::kAllRuns) == 60);
  CHECK_THROWS_WITH(calls(3), contains("there is no run 3"));
}

TEST_CASE_METHOD(Damaged, "a folder with nothing to read says so", "[damage]") {
  CHECK_THROWS_WITH(calls(), contains("FI_SHARP_TRACE=" + path()));
  CHECK_THROWS_WITH(summary_of(path() + "/absent"), contains("No such file"));
}

// `./dev fuzz` does the same for longer, guided by coverage.
TEST_CASE_METHOD(Scratch, "no mutation of a real trace breaks the reader", "[damage]") {
  std::vector<std::string> originals;
  for (const fs::path& file : fs::directory_iterator(SHARP_FIXTURES "/version-1")) {
    originals.emplace_back(std::istreambuf_iterator<char>(std::ifstream(file).rdbuf()),
                           std::istreambuf_iterator<char>());
  }
  std::ranges::sort(originals);
  std::mt19937_64 random(1);
  for (int round = 0; round < 40; ++round) {
    for (std::size_t i = 0; i < originals.size(); ++i) {
      std::string bytes = originals[i];
      for (std::size_t changes = i == 0 ? 0 : random() % 200; changes > 0; --changes) {
        const std::array<std::uint64_t, 4> values{0, 1, 0xff, random()};
        bytes[random() % (random() % 64 == 0 ? 256 : bytes.size())] =
            static_cast<char>(values[random() % 4]);
      }
      if (i > 0 && random() % 4 == 0) bytes.resize(random() % bytes.size());
      std::ofstream(path() + "/" + std::to_string(i) + ".trace") << bytes;
    }
    CAPTURE(round);
    REQUIRE_NOTHROW(run_every_command(path()));
  }
}

}  // namespace
}  // namespace sharp::test
