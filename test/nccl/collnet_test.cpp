#include <algorithm>
#include <deque>
#include <fstream>

#include "connections.hpp"
#include "support/catch.hpp"
#include "support/deadline.hpp"
#include "tools/trace/reading.hpp"

namespace sharp::test {
namespace {

constexpr std::size_t kNodes = 3;

// In NCCL's order.
constexpr std::array kNcclTypes{DataType::int8,     DataType::uint8,       DataType::int32,
                                DataType::uint32,   DataType::int64,       DataType::uint64,
                                DataType::float16,  DataType::float32,     DataType::float64,
                                DataType::bfloat16, DataType::float8_e4m3, DataType::float8_e5m2};
constexpr std::array kNcclOps{ReduceOp::sum, ReduceOp::prod, ReduceOp::max, ReduceOp::min};

// Every rank's input, the same in every process.
std::vector<Data> inputs_of(DataType type, std::size_t count, unsigned seed) {
  std::mt19937_64 random(seed);
  std::vector<Data> inputs;
  for (std::size_t rank = 0; rank < kNodes; ++rank) {
    inputs.push_back(exact_values(type, count, random));
  }
  return inputs;
}

Data slice(const Data& data, std::size_t from, std::size_t to) {
  const auto part = std::span(data).subspan(from, to - from);
  return {part.begin(), part.end()};
}

// All 48 are in flight at once.
void reduce_every_type(const Plugin& plugin, void* group, std::size_t rank, std::size_t count) {
  struct Flight {
    Data input;
    Data output;
    Data expected;
    void* request = nullptr;
  };
  std::deque<Flight> flights;
  for (unsigned type = 0; type < kNcclTypes.size(); ++type) {
    for (unsigned op = 0; op < kNcclOps.size(); ++op) {
      const auto inputs = inputs_of(kNcclTypes[type], count, type * 4 + op);
      Flight& flight = flights.emplace_back(Flight{
          inputs[rank], inputs[rank], reference_reduce(kNcclTypes[type], kNcclOps[op], inputs)});
      const auto nccl_type = static_cast<nccl::DataType>(type);
      const auto nccl_op = static_cast<nccl::ReduceOp>(op);
      int supported = 0;
      ok(plugin.collnet.can_reduce(nccl_type, nccl_op, &supported));
      ok(plugin.allreduce(group, (op % 2 == 0 ? flight.input : flight.output).data(),
                          flight.output.data(), count, nccl_type, nccl_op, &flight.request));
      expect(supported == 1 && flight.request != nullptr, "a reduction was not taken");
    }
  }
  for (const Flight& flight : flights) {
    expect(std::cmp_equal(plugin.finish_collective(flight.request), flight.output.size()) &&
               flight.output == flight.expected,
           "an allreduce is wrong");
  }
}

// Gathers, and then reduces and scatters, one window of a buffer. The sizes are in elements.
void run_window(const Plugin& plugin, void* group, std::size_t rank, unsigned type,
                std::size_t section, std::size_t from, std::size_t to, bool in_two_pieces) {
  const std::size_t element = info(kNcclTypes[type]).size;
  const auto inputs = inputs_of(kNcclTypes[type], section * kNodes, type);
  section *= element, from *= element, to *= element;
  const std::size_t own_from = std::clamp(rank * section, from, to);
  const std::size_t own_to = std::clamp((rank + 1) * section, from, to);
  const auto call_on = [&](Data& window, Data& own) {
    WindowCall call{{window}, own.data(), section, from, to - from};
    if (in_two_pieces) {
      call.pieces = {std::span(window).first(element), std::span(window).subspan(element)};
    }
    return call;
  };
  void* request = nullptr;

  Data window(to - from);
  Data own = slice(inputs[0], own_from, own_to);
  ok(plugin.allgather(group, call_on(window, own), &request));
  plugin.finish_collective(request);
  expect(window == slice(inputs[0], from, to), "an allgather is wrong");

  window = slice(inputs[rank], from, to);
  ok(plugin.reduce_scatter(group, call_on(window, own), static_cast<nccl::DataType>(type),
                           nccl::ReduceOp::sum, &request));
  plugin.finish_collective(request);
  expect(own == slice(reference_reduce(kNcclTypes[type], ReduceOp::sum, inputs), own_from, own_to),
         "a reduce-scatter is wrong");
}

TEST_CASE("each version of CollNet runs its collectives on the provider") {
  const int version = GENERATE(range(8, 13));
  CAPTURE(version);
  NcclJob job(kNodes);
  REQUIRE(job.run([&](std::size_t rank) {
    const Plugin plugin(version);
    void* group = connect_group(plugin, job, rank, version % 2 == 0);
    Data memory(4096);
    void* region = nullptr;
    ok(plugin.collnet.register_memory(group, memory.data(), memory.size(), nccl::kHostPointer,
                                      &region));
    on_another_thread([&] {
      reduce_every_type(plugin, group, rank, 101);
      for (unsigned type = 0; type < kNcclTypes.size(); ++type) {
        run_window(plugin, group, rank, type, 50, 0, 150, type % 2 == 0);
      }
      run_window(plugin, group, rank, 7, 30000, 100, 25000, false);  // Within one rank,
      run_window(plugin, group, rank, 6, 50, 49, 101, true);         // across all three,
      run_window(plugin, group, rank, 8, 50, 50, 150, false);        // and just two.
    });
    ok(plugin.collnet.deregister_memory(group, region));
    ok(plugin.collnet.close_group(group));
    plugin.finalize();
  }));

  // One allgather is of the ranks, as the group forms.
  Json summary = summary_of(job.traces());
  for (const auto& [collective, calls] : {std::pair("allreduce", 48U),
                                          {"allgather", 12 + 1},
                                          {"reduce_scatter", 12},
                                          {"broadcast", 6},
                                          {"reduce", 6}}) {
    CHECK(summary["collectives"][collective]["calls"] == kNodes * calls);
  }
  CHECK(summary["lanes"].size() == 1);
  CHECK(summary["lanes"].contains("peer"));
}

TEST_CASE("CollNet's allreduces go through an aggregator") {
  const Scratch folder;
  const std::string secret = folder.path() + "/secret";
  const std::string list = folder.path() + "/list";
  std::ofstream(secret) << "a secret that is long enough for this test\n";
  std::filesystem::permissions(secret, std::filesystem::perms::owner_read);
  const Child aggregator([&] {
    set_variable("FI_SHARP_SECRET_FILE", secret);
    ::execl(SHARP_AGGREGATOR_TOOL, "sharp-aggregator", "--listen", "127.0.0.1:0", "--bandwidth",
            "3Gb/s", "--list", list.c_str(), nullptr);
  });
  poll_until([] { std::this_thread::yield(); },
             [&] { return std::ifstream(list).peek() != std::char_traits<char>::eof(); });

  constexpr std::size_t kCount = 524288;  // As in NCCL's longest calls.
  NcclJob job(kNodes);
  REQUIRE(job.run([&](std::size_t rank) {
    set_variable("FI_SHARP_SECRET_FILE", secret);
    set_variable("FI_SHARP_AGGREGATORS", list);
    set_variable("FI_SHARP_LINK_RATE", "1Gb/s");
    const Plugin plugin(12);
    void* group = connect_group(plugin, job, rank, false);
    const auto inputs = inputs_of(DataType::float32, kCount, 1);
    Data sum = inputs[rank];
    void* request = nullptr;
    ok(plugin.allreduce(group, sum.data(), sum.data(), kCount, nccl::DataType::float32,
                        nccl::ReduceOp::sum, &request));
    plugin.finish_collective(request);
    expect(sum == reference_reduce(DataType::float32, ReduceOp::sum, inputs), "the sum is wrong");
    ok(plugin.collnet.close_group(group));
    plugin.finalize();
  }));
  const Json aggregators = summary_of(job.traces())["aggregators"];
  REQUIRE(aggregators.size() == 1);
  CHECK(aggregators.front()["sent"]["bytes"] == kNodes * kCount * sizeof(float));
}

TEST_CASE("CollNet says to try again when it is full, and ends work whose memory goes") {
  NcclJob job(2);
  CHECK(job.run([&](std::size_t rank) {
    Plugin plugin(12);
    void* group = connect_group(plugin, job, rank);
    std::vector<float> values(1000);
    ok(plugin.collnet.register_memory(group, values.data(), values.size() * sizeof(float),
                                      nccl::kHostPointer, &plugin.region));
    const auto sum = [&](std::size_t at, void** request) {
      return plugin.allreduce(group, &values[at], &values[at], 1, nccl::DataType::float32,
                              nccl::ReduceOp::sum, request);
    };
    std::size_t taken = 0;
    void* request = nullptr;
    for (; rank == 0 && taken < values.size(); ++taken) {
      ok(sum(taken, &request));
      if (request == nullptr) break;
    }
    expect(rank == 1 || taken == 64, "it did not stop at its limit");
    ok(plugin.collnet.deregister_memory(group, plugin.region));
    expect(rank == 1 || sum(0, &request) == Result::invalid_argument, "the group went on");
    job.barrier();
    ok(plugin.collnet.close_group(group));
  }));
}

TEST_CASE("CollNet refuses what it cannot do, and reports ranks that disagree") {
  NcclJob job(2);
  CHECK(job.run([&](std::size_t rank) {
    const Plugin plugin(12);
    void* group = connect_group(plugin, job, rank);
    constexpr auto kFloat = nccl::DataType::float32;
    constexpr auto kSum = nccl::ReduceOp::sum;
    int supported = 1;
    ok(plugin.collnet.can_reduce(kFloat, nccl::ReduceOp::average, &supported));
    expect(supported == 0, "it claims to average");

    Data data(16);
    void* request = nullptr;
    for (const Result result :
         {plugin.allreduce(group, data.data(), data.data(), 1, nccl::DataType{12}, kSum, &request),
          plugin.allgather(group, {{data}, data.data(), 8, 4, 16}, &request),
          plugin.allgather(group, {{data}, data.data(), 8, 0, 8}, &request),
          plugin.reduce_scatter(group, {{data}, data.data(), 10, 2, 16}, kFloat, kSum, &request)}) {
      expect(result == Result::invalid_argument, "a bad call was not refused");
    }

    ok(plugin.allreduce(group, data.data(), data.data(), 1 + rank, kFloat, kSum, &request));
    Result result = Result::success;
    int done = 0;
    poll_until([&] { result = plugin.collnet.test(request, &done, nullptr); },
               [&] { return done != 0 || result != Result::success; });
    expect(result == Result::invalid_argument &&
               last_warning().find("other arguments") != std::string::npos,
           "the disagreement was not reported");
    ok(plugin.collnet.close_group(group));
  }));
}

}  // namespace
}  // namespace sharp::test
