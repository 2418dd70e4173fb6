// The analysis of MPI programs, on made-up traces.

#include "support/catch.hpp"
#include "support/scratch.hpp"
#include "tools/trace/made_up.hpp"
#include "tools/trace/mpi_call.hpp"
#include "tools/trace/reading.hpp"

namespace sharp::test {
namespace {

constexpr std::uint64_t kSecond = 1'000'000'000;

struct MadeUpMpi : Scratch {
  // Its ranks have joined at time 0, and are killed together at `end`.
  void start(std::uint32_t size, std::uint64_t end = 10 * kSecond) {
    for (std::uint32_t rank = 0; rank < size; ++rank) {
      MadeUpProcess& process = job.emplace_back(rank, size);
      process.records.front().status = SHARP_UCS_INPROGRESS;
      process.header.last_beat = MadeUpProcess::kBoot + end;
      process.add(SHARP_TRACE_JOIN, 0, 0).as.group = process.group;
    }
  }

  // It is unfinished if `end` is 0.
  sharp_trace_mpi& call(std::uint32_t rank, const std::string& name, const std::string& peers,
                        std::uint64_t begin = kSecond, std::uint64_t end = 0) {
    const std::uint16_t title = job[rank].add_text(name);
    const std::uint16_t list = job[rank].add_text(peers);
    sharp_trace_record& record = job[rank].add(SHARP_TRACE_MPI, begin, end);
    if (end == 0) record.status = SHARP_UCS_INPROGRESS;
    record.text = title;
    record.as.mpi = {0, 0, 0, SHARP_TRACE_NO_RANK, SHARP_TRACE_NO_TAG, list, 0, 0, 0};
    return record.as.mpi;
  }

  sharp_trace_mpi& receive(std::uint32_t rank, const std::string& peers) {
    sharp_trace_mpi& made = call(rank, "MPI_Recv", peers);
    made.flags = SHARP_MPI_RECEIVES;
    return made;
  }

  void hand_back(std::uint32_t rank, const std::string& name, const std::string& members,
                 std::uint64_t sequence = 1, std::uint64_t end = 0) {
    sharp_trace_mpi& made = call(rank, name, members, kSecond, end);
    made.kind = SHARP_MPI_COLLECTIVE;
    made.sequence = sequence;
  }

  sharp_trace_collective& enter_provider(std::uint32_t rank) {
    sharp_trace_record& record = job[rank].add_allreduce(kSecond / 2, 0);
    record.status = SHARP_UCS_INPROGRESS;
    return record.as.collective;
  }

  std::string output(auto command) {
    for (MadeUpProcess& process : job) {
      process.header.exited = 0;
      process.write(path());
    }
    return output_of(command, path());
  }
  std::string words() { return output(trace::write_diagnosis); }
  Json summary() { return Json::parse(output(trace::write_summary_json)); }

  std::set<int> ranks_that_are(const std::string& part) {
    std::set<int> ranks;
    const Json report = Json::parse(output(trace::write_diagnosis_json));
    for (const Json& finding : report["findings"]) {
      for (const Json& statement : finding["statements"]) {
        if (statement["part"] == part) ranks.merge(statement["ranks"].get<std::set<int>>());
      }
    }
    return ranks;
  }

  std::vector<MadeUpProcess> job;
};

Json times(int computation, int collectives, int other) {
  return {{"computation", computation},
          {"collectives", collectives},
          {"other_mpi", other},
          {"total", computation + collectives + other}};
}

TEST_CASE("lists of ranks are read, or refused whole", "[mpi]") {
  CHECK(trace::parse_ranks("0,4-6,8-16/4", 17) == std::set<Rank>{0, 4, 5, 6, 8, 12, 16});
  for (const char* list : {"", "17", "0-17", "1,", "2,1", "0-4/0", "-1", "0 1", "0-4/"}) {
    CHECK(trace::parse_ranks(list, 17).empty());
  }
}

TEST_CASE_METHOD(MadeUpMpi, "each moment of a rank counts once", "[mpi]") {
  start(2, 1000);
  // Three threads, whose records are out of order.
  job[0].add_allreduce(200, 300);
  job[0].add_allreduce(250, 350);
  call(0, "MPI_Recv", "1", 100, 400);
  // Two non-blocking collectives, and a wait for them.
  job[0].add_allreduce(500, 800).as.collective.no_wait = 1;
  job[0].add_allreduce(510, 790).as.collective.no_wait = 1;
  call(0, "MPI_Waitall", "0,1", 700, 800).kind = SHARP_MPI_COLLECTIVE;
  call(0, "MPI_Send", "1", 950).bytes = 8;

  Json all = summary();
  CHECK(all["ranks"][0]["time_ns"] == times(550, 250, 200));
  CHECK(all["ranks"][1]["time_ns"] == times(1000, 0, 0));
  CHECK(all["time_ns"] == times(1550, 250, 200));
  CHECK(all["collectives"]["allreduce"]["calls"] == 4);
  CHECK(all["mpi"].size() == 3);
  CHECK(all["mpi"]["MPI_Recv"]["latency_ns"]["total"] == 300);
  CHECK(all["mpi"]["MPI_Send"]["unfinished"] == 1);
  CHECK_THAT(output(trace::write_summary), contains("77.5% of their time in computation"));
  CHECK_THAT(output(trace::write_csv),
             contains("mpi,0,node,700,800,UCS_OK,") && contains(",MPI_Waitall,\"0,1\","));
  CHECK_THAT(output(trace::write_perfetto), contains(R"("cat":"mpi","name":"MPI_Recv")"));

  const std::string page = output(trace::write_report);
  CHECK(page.find("Where the time went") < page.find("Dearest calls"));
  CHECK(page.find("Dearest calls") < page.find("Timeline"));
  CHECK_THAT(page, contains("allreduce<td>200 ns<td>10.0%"));
  CHECK_NOTHROW(run_every_command(path()));
}

TEST_CASE_METHOD(MadeUpMpi, "the time of dropped records is not taken for computation", "[mpi]") {
  start(1, 100'000);
  job[0].header.dropped = 5000;
  for (std::uint64_t time = 90'000; time < 100'000; time += 10) {
    job[0].add_allreduce(time + 5, time + 10);
  }
  CHECK(summary()["time_ns"] == times(4995, 4995, 0));
}

TEST_CASE_METHOD(MadeUpMpi, "callers are the application's frames", "[mpi]") {
  start(1);
  const std::uint16_t stack = job[0].add_text(
      "1 ab /lib/libsharp-mpi-mpich.so\n2 ab /lib/libmpifort.so.12\n3 ab /lib/mpi4py/MPI.so\n"
      "4 ab /none/libmpifileutils.so\n5 ab /none/solver\n6 ab /lib/libc.so.6\n");
  job[0].add_allreduce(1, 2).as.collective.stack = stack;
  call(0, "MPI_Recv", "0", 3, 4).stack = stack;
  Json all = summary();
  CHECK(all["callers"][0]["called_from"] == "libmpifileutils.so+0x4 < solver+0x5");
  CHECK(all["mpi"]["MPI_Recv"]["callers"][0]["called_from"] == all["callers"][0]["called_from"]);
  CHECK_THAT(output(trace::write_report), contains("Dearest call sites"));
}

TEST_CASE_METHOD(MadeUpMpi, "a cycle through every kind of wait is a deadlock", "[mpi]") {
  start(5);
  for (const std::uint32_t rank : {0U, 1U}) {
    job[rank].group = {2, 1, rank, 2, SHARP_TRACE_NO_RANK, 0, 0};
    job[rank].add(SHARP_TRACE_GROUP, 0, 0).as.group = job[rank].group;
  }
  enter_provider(0);
  hand_back(1, "MPI_Barrier", "1,2,4");
  receive(2, "0").tag = 7;
  receive(3, "2");
  CHECK_THAT(words(),
             contains("Deadlock for 9 s: rank 0 waits for rank 1, which waits for rank 2, which "
                      "waits for rank 0.\n") &&
                 contains("MPI_Barrier of ranks 1, 2, 4, which ranks 2, 4 have not entered") &&
                 contains("rank 2 is blocked in MPI_Recv from rank 0 with tag 7") &&
                 contains("rank 3: blocked in MPI_Recv from rank 2"));
  CHECK(ranks_that_are("deadlocked") == std::set{0, 1, 2});
  CHECK(ranks_that_are("silent") == std::set{4});
}

TEST_CASE_METHOD(MadeUpMpi, "a wait for one of several is stuck only if all are", "[mpi]") {
  start(3);
  receive(0, "0-2").flags |= SHARP_MPI_ANY_SOURCE;
  receive(1, "0");
  CHECK_THAT(words(), !contains("Deadlock") && contains("any source among ranks 0-2") &&
                          contains("cannot show") && contains("rank 2 was silent"));
  receive(2, "1");
  CHECK(ranks_that_are("deadlocked") == std::set{0, 1});
}

TEST_CASE_METHOD(MadeUpMpi, "what may yet end is no deadlock", "[mpi]") {
  start(2);
  receive(1, "0").capacity = 8;
  SECTION("the peers are not all known") {
    receive(0, "1").flags |= SHARP_MPI_UNKNOWN_PEERS;
  }
  SECTION("the job was killed as the call began") {
    call(0, "MPI_Recv", "1", 10 * kSecond - 1000);
  }
  SECTION("a long message may be moving") {
    sharp_trace_mpi& send = call(0, "MPI_Send", "1");
    send.flags = SHARP_MPI_SENDS;
    send.bytes = 1 << 30;
  }
  SECTION("a non-blocking collective blocks nobody") {
    enter_provider(0).no_wait = 1;
  }
  SECTION("the other has been through the collective") {
    hand_back(0, "MPI_Bcast", "0,1");
    hand_back(1, "MPI_Bcast", "0,1", 1, kSecond + 1);
  }
  CHECK_THAT(words(), !contains("Deadlock") && contains("rank 1: blocked in MPI_Recv from rank 0"));
}

TEST_CASE_METHOD(MadeUpMpi, "two ranks that wait for each other are a deadlock", "[mpi]") {
  start(2);
  std::string expected;
  SECTION("in long sends") {
    for (const std::uint32_t rank : {0U, 1U}) {
      sharp_trace_mpi& send = call(rank, "MPI_Send", std::to_string(1 - rank));
      send.flags = SHARP_MPI_SENDS | SHARP_MPI_THREADS;
      send.bytes = 1 << 30;
    }
    expected = "Only another thread of ranks 0, 1 could end it";
  }
  SECTION("in different collectives") {
    hand_back(0, "MPI_Barrier", "0,1");
    hand_back(1, "MPI_Scan", "0,1");
    expected = "while rank 1 called MPI_Scan in its place";
  }
  SECTION("in a wait for the provider") {
    enter_provider(0).no_wait = 1;
    call(0, "MPI_Wait", "0,1").kind = SHARP_MPI_COLLECTIVE;
    receive(1, "0");
    expected = "rank 0 is blocked in MPI_Wait for collective 0 of group";
  }
  CHECK_THAT(words(), contains(expected));
  CHECK(ranks_that_are("deadlocked") == std::set{0, 1});
}

TEST_CASE_METHOD(MadeUpMpi, "the rank that died first is named, with who waits for it", "[mpi]") {
  start(2);
  receive(0, "1");
  receive(1, "0");
  job[1].header.last_beat -= 5 * kSecond;
  CHECK_THAT(words(), !contains("Deadlock") && contains("rank 1 died in MPI_Recv from rank 0") &&
                          contains("5 s before the others"));
  CHECK(Json::parse(output(trace::write_diagnosis_json))["findings"][0]["statements"][1]["peers"] ==
        Json{1});
}

TEST_CASE_METHOD(MadeUpMpi, "a call that returned an error is listed", "[mpi]") {
  start(1);
  call(0, "MPI_Recv", "0", 1, 2);
  job[0].records.back().status = SHARP_UCS_ERR_IO_ERROR;
  CHECK_THAT(words(), contains("rank 0: MPI_Recv returned an error"));
}

TEST_CASE_METHOD(Scratch, "a job with a rank that left no trace is not said to be well", "[mpi]") {
  std::vector<MadeUpProcess> job = made_up_job(3);
  job.pop_back();
  write_all(job, path());
  CHECK_THAT(output_of(trace::write_diagnosis, path()),
             contains("rank 2 left no trace") && !contains("Nothing is stuck"));
}

}  // namespace
}  // namespace sharp::test
