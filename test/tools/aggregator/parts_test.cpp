#include <algorithm>
#include <cfenv>
#include <chrono>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "aggregation/reducer.hpp"
#include "aggregation/wanted_terms.hpp"
#include "lane/costs.hpp"
#include "support/catch.hpp"
#include "support/plans.hpp"
#include "tools/aggregator/admission.hpp"
#include "tools/aggregator/fuzzer.hpp"
#include "tools/aggregator/log.hpp"
#include "tools/aggregator/meter.hpp"
#include "tools/aggregator/scripted_host.hpp"

namespace sharp::test {
namespace {

using namespace std::chrono_literals;
using aggregation::Frame;
using aggregation::Kind;
using aggregation::Reducer;

constexpr Frame kFloatSum{
    .kind = Kind::fragment, .type = DataType::float32, .op = ReduceOp::sum, .size = 64};
constexpr aggregation::Grant kSmallGrant{.fragment_size = 4096, .window = 2};

std::optional<Reducer::Result> supply(Reducer& reducer, Rank host, const Frame& frame,
                                      const Data& operand = Data(64)) {
  copy_bytes(reducer.place(host, frame).data(), operand);
  return reducer.arrived(host, frame);
}

struct KeptLog final : aggregator::Log {
  Time now() override { return time; }
  void print(std::string_view line) override { lines.emplace_back(line); }

  Time time = Time() + 1h;
  std::vector<std::string> lines;
};

TEST_CASE("a reducer folds any number of hosts as pairwise calls would", "[aggregator]") {
  std::mt19937_64 random(1);
  Frame frame = kFloatSum;
  frame.type = GENERATE(DataType::float32, DataType::bfloat16);
  frame.order = GENERATE(FoldOrder::ring, FoldOrder::tree);
  for (Rank hosts = 1; hosts <= 24; ++hosts) {
    CAPTURE(hosts);
    frame.first = static_cast<std::uint16_t>(random() % hosts);
    std::vector<Data> operands(hosts, Data(frame.size));
    // Of about the same size, so that every sum is rounded.
    for (Data& operand : operands) {
      for (std::size_t i = 0; i < operand.size(); ++i) {
        operand[i] = static_cast<std::byte>(i % 2 == 1 ? 0x3f : random());
      }
    }
    Reducer reducer(hosts, kSmallGrant);
    std::optional<Reducer::Result> result;
    std::fesetround(FE_UPWARD);
    for (Rank host = hosts; host-- > 0;) result = supply(reducer, host, frame, operands[host]);
    std::fesetround(FE_TONEAREST);
    REQUIRE(result);
    CHECK(std::ranges::equal(result->payload, expected_result(frame, operands)));
  }
}

TEST_CASE("a reducer refuses every field that is out of range", "[aggregator]") {
  const std::vector<std::pair<std::function<void(Frame&)>, std::string>> cases{
      {[](Frame& f) { f.kind = Kind::result; }, "malformed"},
      {[](Frame& f) { f.unused = 1; }, "malformed"},
      {[](Frame& f) { f.flow = aggregation::kFlows; }, "used flow 4"},
      {[](Frame& f) { f.type = DataType{kDataTypes}; }, "datatype 20"},
      {[](Frame& f) { f.op = ReduceOp::user_commutative; }, "not a built-in"},
      {[](Frame& f) { f.op = ReduceOp{255}; }, "not a built-in"},
      {[](Frame& f) { f.op = ReduceOp::bxor; }, "no meaning"},
      {[](Frame& f) { f.op = ReduceOp::minloc, f.type = DataType::int8; }, "no meaning"},
      {[](Frame& f) { f.op = ReduceOp::minloc, f.size = 12; }, "elements have 8"},
      {[](Frame& f) { f.size = 0; }, "of 0 bytes"},
      {[](Frame& f) { f.size = 4100; }, "allows 4096"},
      {[](Frame& f) { f.number = 2; }, "slot is for fragment 0"},
      {[](Frame& f) { f.first = 3; }, "from host 3"},
      {[](Frame& f) { f.order = FoldOrder{2}; }, "order 2"}};
  for (const auto& [change, words] : cases) {
    Reducer reducer(3, kSmallGrant);
    Frame frame = kFloatSum;
    change(frame);
    CHECK_THROWS_WITH(reducer.place(0, frame), contains(words));
  }
  CHECK_THROWS_WITH(Reducer(3, kSmallGrant).place(3, kFloatSum), contains("not one of the 3"));
  CHECK_THROWS_AS(Reducer(0, kSmallGrant), Error);
  CHECK_THROWS_AS(Reducer(2, {.fragment_size = 4096, .window = 0}), Error);
}

TEST_CASE("a reducer folds no frames that differ in any bit", "[aggregator]") {
  for (std::size_t bit = 0; bit < 8 * sizeof(Frame); ++bit) {
    Reducer reducer(2, kSmallGrant);
    supply(reducer, 0, kFloatSum);
    Frame other = kFloatSum;
    std::as_writable_bytes(std::span(&other, 1))[bit / 8] ^= std::byte{1} << bit % 8;
    const bool is_another_slot = other.flow == 1 || other.flow == 2 || other.number == 1;
    if (is_another_slot) {
      CHECK_FALSE(supply(reducer, 1, other));
    } else {
      CHECK_THROWS_AS(reducer.place(1, other), Error);
    }
  }
}

TEST_CASE("a reducer lets nothing in use be overwritten", "[aggregator]") {
  Reducer reducer(2, kSmallGrant);
  const Data ones = to_data(std::vector<float>(16, 1));
  CHECK_THROWS_WITH(reducer.arrived(0, kFloatSum), contains("had not begun"));
  supply(reducer, 0, kFloatSum, ones);
  CHECK(reducer.awaited_host() == 1);
  CHECK_THROWS_WITH(reducer.place(0, kFloatSum), contains("twice"));
  const auto result = supply(reducer, 1, kFloatSum, ones);
  CHECK(reducer.awaited_host() == aggregation::kNoHost);

  Frame next = kFloatSum;
  next.number = 2;
  reducer.note_sent(0, result->frame);
  supply(reducer, 0, next, Data(64, std::byte{0xff}));
  CHECK_THROWS_WITH(reducer.place(1, next), contains("before it had the credit"));
  CHECK_THROWS_WITH(reducer.place(1, kFloatSum), contains("slot is for fragment 2"));
  CHECK(std::ranges::equal(result->payload, to_data(std::vector<float>(16, 2))));
}

TEST_CASE("sessions take TCP once no more memory can be pinned", "[aggregator]") {
  using aggregator::Transport;
  KeptLog platform;
  const Transport transport = GENERATE(Transport::automatic, Transport::verbs);
  aggregator::Admission admission(platform, {.memory = 4096 * MiB}, 1,
                                  {transport, 1000, 100'000, 64 * MiB});
  std::uint64_t job = 0;
  const auto admit = [&](bool wants_verbs) {
    aggregation::Request request = request_of(++job, 0, 2);
    request.wants_verbs = wants_verbs ? 1 : 0;
    return admission.admit(request)->grant;
  };
  const auto exhaust = [&] {
    while (admit(true).by_verbs != 0) REQUIRE(admission.usage().memory <= 64 * MiB);
  };
  CHECK(admit(true).megabits == 100'000);
  if (transport == Transport::verbs) {
    CHECK_THROWS_WITH(admit(false), contains("--transport verbs"));
    CHECK_THROWS_WITH(exhaust(), contains("ulimit -l"));
  } else {
    exhaust();
    CHECK(admit(true).megabits == 1000);
  }
}

TEST_CASE("by default a session gets what it wants, over TCP if little can be pinned",
          "[aggregator]") {
  KeptLog platform;
  for (const Rank hosts : {3U, 8U, 32U, 33U, 64U, 100U, 128U, 1024U, 4096U}) {
    CAPTURE(hosts);
    Shape shape(even_hosts(hosts, 1));
    shape.set_costs(kVerbsCosts, kVerbsCosts);
    aggregation::Request request = request_of(1, 0, hosts);
    request.fragment_size = aggregation::wanted_fragment_size(shape);
    request.window = aggregation::wanted_window(shape, 1);
    request.wants_verbs = 1;
    aggregator::Admission admission(platform, {.memory = 4096 * MiB}, 1,
                                    {aggregator::Transport::automatic, 1000, 100'000, 8 * MiB});
    const aggregation::Grant grant = admission.admit(request)->grant;
    CHECK(grant.by_verbs == 0);
    CHECK(grant.fragment_size == request.fragment_size);
    CHECK(grant.window == request.window);
    CHECK(grant.window >= 2);
  }
}

TEST_CASE("a flood neither fills an aggregator's log nor hides its sessions", "[aggregator]") {
  using enum aggregator::Log::Topic;
  KeptLog log;
  for (int i = 0; i < 1000; ++i) log.write(strangers, "a\nb");
  CHECK(log.lines == std::vector<std::string>(16, "sharp-aggregator: a?b\n"));
  log.write(sessions, "opened");
  CHECK(log.lines.back() == "sharp-aggregator: opened\n");
  log.time += 1min;
  log.write(strangers, "more");
  CHECK_THAT(log.lines.back(), contains("984 such lines"));
}

TEST_CASE("an aggregator's throughput is that of the last seconds", "[aggregator]") {
  Time now;
  aggregator::Meter meter(now);
  for (int i = 0; i < 55; ++i) meter.add(60, 40, now += 100ms);
  const auto rate = meter.read(now).bytes_per_second;
  CHECK((rate >= 950 && rate <= 1100));
  CHECK(meter.read(now + 3s).bytes_per_second == 0);
  CHECK(meter.read(now + 3s).bytes_in == 55UL * 60);
}

TEST_CASE("what is not an aggregator's report is refused", "[aggregator]") {
  const std::string text = GENERATE(as<std::string>(), "", "{}", "[1]", std::string(100'000, '['));
  CHECK_THROWS_WITH(aggregator::render_report(text, false), contains("sent a report that"));
}

TEST_CASE("an aggregator survives random input", "[aggregator]") {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    CAPTURE(seed);
    std::mt19937_64 random(seed);
    std::vector<std::uint64_t> input(1 + random() % 100);
    std::ranges::generate(input, std::ref(random));
    REQUIRE_NOTHROW(fuzz_aggregator(std::as_bytes(std::span(input))));
  }
}

}  // namespace
}  // namespace sharp::test
