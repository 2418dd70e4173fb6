#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <set>
#include <thread>

#include "support/catch.hpp"
#include "support/child.hpp"
#include "support/fake_platform.hpp"
#include "support/scratch.hpp"
#include "trace/tracer.hpp"

namespace sharp::test {
namespace {

namespace fs = std::filesystem;

Span begin_numbered(Tracer& tracer, std::uint64_t number) {
  return tracer.begin(SHARP_TRACE_TRANSFER, 1,
                      [&](Record& record) { record.as.transfer.sequence = number; });
}

void write_numbered(Tracer& tracer, std::uint64_t first, std::uint64_t count) {
  for (std::uint64_t number = first; number < first + count; ++number) {
    begin_numbered(tracer, number).end(Status::ok);
  }
}

// What a reader finds.
struct Contents {
  explicit Contents(const fs::path& path) {
    std::ifstream file(path);
    file.read(reinterpret_cast<char*>(&header), sizeof header);
    for (Record record; file.read(reinterpret_cast<char*>(&record), sizeof record);) {
      if (record.type == SHARP_TRACE_TRANSFER) numbers.insert(record.as.transfer.sequence);
    }
  }

  sharp_trace_header header{};
  std::multiset<std::uint64_t> numbers;
};

struct Traced {
  TraceOptions options(std::size_t size) const { return {scratch.path(), size}; }
  fs::path file() const { return scratch.files().at(0); }

  Scratch scratch;
  FakePlatform platform;
};

TEST_CASE_METHOD(Traced,
                 "a full file keeps the latest records and the open ones, and counts the rest",
                 "[trace file]") {
  TraceFile trace(platform, options(TraceFile::kLeastSize));
  Tracer tracer(platform, &trace);
  const Span lasting = begin_numbered(tracer, 0);
  write_numbered(tracer, 1, 10000);

  const Contents found(file());
  CHECK(fs::file_size(file()) <= TraceFile::kLeastSize);
  CHECK(found.numbers.size() + found.header.dropped == 10001);
  CHECK(found.numbers.size() > 700);
  CHECK(found.numbers.contains(0));
  CHECK(*std::next(found.numbers.begin()) == 10002 - found.numbers.size());
  CHECK(platform.warnings.empty());
}

TEST_CASE_METHOD(Traced, "records that find no room among open ones are counted", "[trace file]") {
  TraceFile trace(platform, options(TraceFile::kLeastSize));
  Tracer tracer(platform, &trace);
  std::vector<Span> open;
  for (std::uint64_t number = 0; number < 2000; ++number) {
    open.push_back(begin_numbered(tracer, number));
  }
  const Contents found(file());
  CHECK(found.header.dropped > 0);
  CHECK(found.numbers.size() + found.header.dropped == 2000);

  open.clear();
  write_numbered(tracer, 5000, 2000);
  CHECK(Contents(file()).numbers.contains(6999));
}

TEST_CASE_METHOD(Traced, "threads share a file and lose nothing", "[trace file]") {
  // Given a named constant first, Catch2 2 would keep references to the temporaries after it.
  const std::size_t size = GENERATE(as<std::size_t>(), TraceFile::kLeastSize, 16 * MiB);
  TraceFile trace(platform, options(size));
  {
    std::vector<std::jthread> threads;
    for (std::uint64_t thread = 0; thread < 4; ++thread) {
      threads.emplace_back([&, thread] {
        Tracer tracer(platform, &trace);
        write_numbered(tracer, thread * 20000, 20000);
      });
    }
  }
  const Contents found(file());
  CHECK(found.numbers.size() + found.header.dropped == 80000);
  CHECK(std::ranges::adjacent_find(found.numbers) == found.numbers.end());
}

TEST_CASE_METHOD(Traced, "a disk that fills gives one warning, and the file goes round",
                 "[trace file]") {
  platform.disk_space = 1 * MiB;
  TraceFile trace(platform, options(64 * MiB));
  Tracer tracer(platform, &trace);
  write_numbered(tracer, 0, 100000);

  REQUIRE(platform.warnings.size() == 1);
  CHECK_THAT(platform.warnings[0], contains("FI_SHARP_TRACE") && contains("No space left"));
  const Contents found(file());
  CHECK(found.numbers.size() + found.header.dropped == 100000);
  CHECK(found.numbers.contains(99999));
}

TEST_CASE_METHOD(Traced, "a limit on file sizes does not kill the process", "[trace file]") {
  const rlim_t limit = GENERATE(0U, 300000U);
  Child child([&] {
    const rlimit limits{limit, limit};
    expect(::setrlimit(RLIMIT_FSIZE, &limits) == 0, "setrlimit failed");
    Tracer tracer(platform, options(64 * MiB));
    write_numbered(tracer, 0, 100000);
    expect(platform.warnings.size() == 1, "there was not one warning");
  });
  CHECK(child.succeeds());
}

TEST_CASE_METHOD(Traced, "a folder that cannot be written gives one warning and no file",
                 "[trace file]") {
  TraceOptions unusable = options(1 * MiB);
  if (GENERATE(false, true)) {
    platform.disk_space = 0;
  } else {
    unusable.folder = "/dev/null/" + scratch.path();
  }
  const Tracer first(platform, unusable);
  const Tracer second(platform, unusable);
  CHECK_FALSE(first.is_on());
  REQUIRE(platform.warnings.size() == 1);
  CHECK_THAT(platform.warnings[0], contains(unusable.folder) && contains("not traced"));
  CHECK(scratch.files().empty());
}

TEST_CASE_METHOD(Traced, "the file and the folders made for it are private", "[trace file]") {
  const std::string folder = scratch.path() + "/a/b";
  const TraceFile trace(platform, {folder, 1 * MiB});
  CHECK(fs::status(folder).permissions() == fs::perms::owner_all);
  CHECK(fs::directory_iterator(folder)->status().permissions() ==
        (fs::perms::owner_read | fs::perms::owner_write));
}

}  // namespace
}  // namespace sharp::test
