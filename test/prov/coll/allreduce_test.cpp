#include <sys/mman.h>

#include <algorithm>
#include <cfenv>

#include "support/catch.hpp"
#include "support/world.hpp"

namespace sharp::test {
namespace {

constexpr std::array kAlgorithms{"doubling",          "flat",          "multiplying", "tree",
                                 "halving",           "flat-split",    "ring",        "two-level",
                                 "two-level-halving", "two-level-ring"};

TEST_CASE("allreduce is right for any rank count and size, on the lane that was asked for",
          "[allreduce][each lane]") {
  const std::string lane = GENERATE(from_range(lanes_under_test()));
  World world(9, {.settings = {{"FI_SHARP_LANES", lane}}});
  for (std::size_t ranks = 1; ranks <= 9; ++ranks) {
    const Team team = world.join(first_nodes(ranks));
    for (const std::size_t count : {0U, 1U, 10U, 11U, 1000U, 4090U, 4096U, 16385U, 300007U}) {
      CAPTURE(lane, ranks, count);
      REQUIRE(world.reduces_correctly(team, count, DataType::uint32, ReduceOp::sum,
                                      (count + ranks) % 2 == 0, count % 7));
    }
  }
  CHECK(world[0].traffic("self").sent_bytes > 1200000);
  CHECK(world[8].traffic(lane.c_str()).sent_bytes > 1200000);
  CHECK(world[8].traffic(lane == "shm" ? "peer" : "shm").sends == 0);
}

TEST_CASE("every algorithm is right in place and out of place, across hosts",
          "[allreduce][each lane]") {
  const std::string network = GENERATE(from_range(lanes_under_test(true)));
  // Each algorithm has two counts to itself, so that one set of endpoints serves for all.
  const std::size_t long_count = network == "peer" ? 150003 : 20003;
  std::string rules;
  for (std::size_t i = 0; i < kAlgorithms.size(); ++i) {
    for (const std::size_t count : {2 + i, long_count + i}) {
      rules += std::to_string(8 * count) + ":" + kAlgorithms[i] + ",";
    }
  }
  World world(9, {.settings = {{"FI_SHARP_ALGO", rules}, {"FI_SHARP_LANES", "shm," + network}},
                  .hosts = {0, 1, 0, 1, 0, 2, 2, 1, 0}});
  for (std::size_t ranks = 4; ranks <= 9; ++ranks) {
    const Team team = world.join(first_nodes(ranks));
    for (std::size_t i = 0; i < kAlgorithms.size(); ++i) {
      CAPTURE(kAlgorithms[i], ranks);
      REQUIRE(team[0].algorithm_for(FI_ALLREDUCE, 8 * (2 + i)) == kAlgorithms[i]);
      REQUIRE(world.reduces_correctly(team, 2 + i, DataType::float64, ReduceOp::sum, true));
      if (ranks == 6 || ranks == 9) {
        REQUIRE(world.reduces_correctly(team, long_count + i, DataType::int64, ReduceOp::sum,
                                        ranks == 9));
      }
    }
  }
  for (const char* lane : {"shm", network.c_str()}) CHECK(world[0].traffic(lane).sends > 0);
}

TEST_CASE("FI_SHARP_ALGO changes what goes on the wire, by size", "[allreduce]") {
  World world(4, {.settings = {{"FI_SHARP_ALGO", "allreduce:0-4k:flat,allreduce:ring"}}});
  const Team team = world.join();
  REQUIRE(world.reduces_correctly(team, 1024));
  CHECK(world[1].traffic("shm").sent_bytes == 3UL * 4096);
  REQUIRE(world.reduces_correctly(team, 2048));
  CHECK(world[1].traffic("shm").sent_bytes == 3UL * 4096 + 8192UL * 3 / 2);
}

TEST_CASE("results are right at any alignment when only some ranks stream them", "[allreduce]") {
  const std::string algorithm = GENERATE("doubling", "ring");
  World world(3, {.settings = {{"FI_SHARP_ALGO", algorithm}},
                  .by_node = {{{"FI_SHARP_STREAMING_THRESHOLD", "0"}},
                              {{"FI_SHARP_STREAMING_THRESHOLD", "0"}},
                              {{"FI_SHARP_STREAMING_THRESHOLD", "none"}}}});
  const Team team = world.join();
  for (const DataType type : {DataType::uint8, DataType::float32, DataType::float64}) {
    for (const std::size_t count : {1U, 100U, 1025U, 20011U}) {
      for (const std::size_t skew : {0U, 3U, 8U, 60U}) {
        CAPTURE(algorithm, info(type).name, count, skew);
        REQUIRE(world.reduces_correctly(team, count, type, ReduceOp::sum, false, skew));
      }
    }
  }
}

TEST_CASE("every datatype is right with every op that has a meaning for it",
          "[allreduce][each lane]") {
  const std::string network = GENERATE(from_range(lanes_under_test(true)));
  World world(3, {.settings = {{"FI_SHARP_LANES", "shm," + network}}, .hosts = {0, 0, 1}});
  const Team team = world.join();
  for (std::size_t pair = 0; pair < kDataTypes * kReduceOps; ++pair) {
    const auto type = static_cast<DataType>(pair / kReduceOps);
    const auto op = static_cast<ReduceOp>(pair % kReduceOps);
    if (!is_meaningful(type, op)) continue;
    CAPTURE(info(type).name, name(op));
    REQUIRE(world.reduces_correctly(team, 1, type, op));
    REQUIRE(world.reduces_correctly(team, op == ReduceOp::sum ? 70001 : 131, type, op,
                                    pair % 2 == 0, 3));
  }
}

TEST_CASE("floating-point results have the same bits on every rank and in every run",
          "[allreduce]") {
  std::mt19937_64 random(1);
  for (const char* algorithm : kAlgorithms) {
    World world(4, {.settings = {{"FI_SHARP_ALGO", algorithm}}, .hosts = {0, 0, 1, 1}});
    const Team team = world.join();
    std::vector<Data> inputs;
    for (const float value : {1e8F, 1.0F, -1e8F, 1.0F}) {
      inputs.push_back(awkward_values(DataType::float32, 1000, random));
      std::ranges::copy(to_data(std::vector(8, value)), inputs.back().begin());
    }
    const Data first = world.allreduce(team, DataType::float32, ReduceOp::sum, inputs).front();

    // Each order of arrival, with a late rank rounding in another direction.
    std::array<std::size_t, 4> order{0, 1, 2, 3};
    do {
      std::vector<Data> results(4, Data(first.size()));
      std::vector<Call> calls(4);
      for (const std::size_t rank : order) {
        if (rank == order.back()) std::fesetround(FE_UPWARD);
        team[rank].allreduce(inputs[rank].data(), results[rank].data(), 1000, DataType::float32,
                             ReduceOp::sum, calls[rank]);
        world.progress(5);
      }
      std::fesetround(FE_TONEAREST);
      world.await_all(calls);
      CAPTURE(algorithm, order);
      REQUIRE(std::ranges::count(results, first) == 4);
    } while (std::ranges::next_permutation(order).found);
  }
}

TEST_CASE("no barrier or empty allreduce completes before the last rank has called",
          "[allreduce]") {
  for (const char* algorithm : kAlgorithms) {
    World world(5, {.settings = {{"FI_SHARP_ALGO", algorithm}}, .hosts = {0, 0, 0, 1, 1}});
    const Team team = world.join();
    for (std::size_t late = 0; late < 5; ++late) {
      std::vector<Call> calls(5);
      for (std::size_t turn = 1; turn <= 5; ++turn) {
        world.progress(30);
        REQUIRE(std::ranges::count(calls, 0, &Call::completions) == 5);
        const std::size_t rank = (late + turn) % 5;
        REQUIRE((late % 2 == 0 ? team[rank].barrier(calls[rank])
                               : team[rank].allreduce(nullptr, nullptr, 0, DataType::int8,
                                                      ReduceOp::max, calls[rank])) == 0);
      }
      world.await_all(calls);
      CHECK(calls[0].entry.flags == FI_COLLECTIVE);
    }
  }
}

// Gigabytes of address space in a few megabytes of memory: all of it is one small file, mapped
// over and over, except for some windows of private memory.
class SparseVector {
 public:
  static constexpr std::size_t kTile = std::size_t{4} << 20;
  static constexpr std::size_t kSize = (std::size_t{1} << 32) + kTile;
  static constexpr std::array kWindows{0UL, (1UL << 31) - kTile, 1UL << 31, (1UL << 32) - kTile,
                                       1UL << 32};

  SparseVector()
      : data_(static_cast<std::uint8_t*>(::mmap(nullptr, kSize, PROT_READ | PROT_WRITE,
                                                MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1,
                                                0))) {
    const int file = ::memfd_create("tile", 0);
    REQUIRE(::ftruncate(file, kTile) == 0);
    for (std::size_t at = 0; at < kSize; at += kTile) {
      if (std::ranges::count(kWindows, at) > 0) continue;
      REQUIRE(::mmap(data_ + at, kTile, PROT_READ | PROT_WRITE,
                     MAP_SHARED | MAP_FIXED | MAP_POPULATE, file, 0) != MAP_FAILED);
    }
    ::close(file);
  }
  SparseVector(const SparseVector&) = delete;
  SparseVector& operator=(const SparseVector&) = delete;
  ~SparseVector() { ::munmap(data_, kSize); }

  std::uint8_t* data() const { return data_; }

 private:
  std::uint8_t* data_;
};

TEST_CASE("more than 2^32 elements are right on both sides of each boundary", "[huge]") {
  const std::string lane = GENERATE("shm", "peer");
  World world(2, {.settings = {{"FI_SHARP_LANES", lane}}});
  const Team team = world.join();
  constexpr std::size_t kCount = SparseVector::kSize - 5;
  const auto value = [](std::size_t at, std::size_t factor) {
    return static_cast<std::uint8_t>(at % 251 * factor);
  };

  const std::array<SparseVector, 2> vectors;
  std::vector<Call> calls(2);
  for (const std::size_t rank : {0U, 1U}) {
    std::uint8_t* data = vectors[rank].data();
    for (const std::size_t window : SparseVector::kWindows) {
      for (std::size_t at = window; at < window + SparseVector::kTile; ++at) {
        data[at] = value(at, rank + 1);
      }
    }
    REQUIRE(team[rank].allreduce(data, data, kCount, DataType::uint8, ReduceOp::sum, calls[rank]) ==
            0);
  }
  world.await_all(calls);

  for (const std::size_t rank : {0U, 1U}) {
    std::size_t wrong = 0;
    for (const std::size_t window : SparseVector::kWindows) {
      for (std::size_t at = window; at < window + SparseVector::kTile; ++at) {
        if (vectors[rank].data()[at] != value(at, at < kCount ? 3 : rank + 1)) ++wrong;
      }
    }
    CHECK(wrong == 0);
    CHECK(world[rank].traffic(lane.c_str()).sent_bytes == kCount);
  }
}

}  // namespace
}  // namespace sharp::test
