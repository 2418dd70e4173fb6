#include "lane/shm/slot_writer.hpp"

#include "base/copy.hpp"
#include "support/catch.hpp"
#include "support/fake_platform.hpp"
#include "support/messages.hpp"

namespace sharp::test {
namespace {

using shm::SlotWriter;

TEST_CASE("a payload of any size and alignment is copied whole, and no further", "[shm]") {
  const std::vector<std::byte> source = pattern(9 * KiB, 1);
  for (const std::size_t size : {2047UL, 2048UL, 2049UL, 2175UL, 2176UL, 8191UL}) {
    for (std::size_t skew = 0; skew < 130; ++skew) {
      const Bytes payload = Bytes(source).subspan(skew * 7, size);
      std::vector<std::byte> expected(source.size());
      std::vector<std::byte> target = expected;
      copy_bytes(&expected[skew], payload);
      copy_payload(&target[skew], payload);
      bool is_equal = target == expected;
      std::ranges::fill(target, std::byte{});
      stream_bytes(&target[skew], payload);
      finish_streaming();
      is_equal = is_equal && target == expected;
#ifdef __x86_64__
      if (__builtin_cpu_supports("avx2")) {  // Whoever has made the processor.
        std::ranges::fill(target, std::byte{});
        copy_by_vectors(&target[skew], payload);
        is_equal = is_equal && target == expected;
      }
      std::ranges::fill(target, std::byte{});
      copy_by_string(&target[skew], payload);
      is_equal = is_equal && target == expected;
#endif
      REQUIRE(is_equal);
    }
  }
}

TEST_CASE("the copy follows the family of an AMD processor", "[shm]") {
  CHECK(copy_method_on_amd(0x00830f10) == CopyMethod::vectors);  // Rome
  CHECK(copy_method_on_amd(0x00a00f11) == CopyMethod::vectors);  // Milan
  CHECK(copy_method_on_amd(0x00a10f11) == CopyMethod::vectors);  // Genoa
  CHECK(copy_method_on_amd(0x00b00f21) == CopyMethod::string);   // Turin
}

TEST_CASE("slots are written past the caches while that is clearly faster", "[shm]") {
  struct Timed : FakePlatform {
    Time now() override { return time += step; }

    Duration step{};
  } platform;
  const bool may_stream = GENERATE(true, false);
  SlotWriter writer(platform, may_stream);
  const std::vector<std::byte> payload = pattern(20'000, 2);
  Duration streaming(1000);
  // Returns how many of the writes were streamed.
  const auto write = [&](std::size_t times, Duration cached) {
    std::size_t streamed = 0;
    for (std::size_t i = 0; i < times; ++i) {
      streamed += writer.is_streaming() ? 1U : 0U;
      platform.step = writer.is_streaming() ? streaming : cached;
      std::vector<std::byte> slot(payload.size());
      writer.write(slot.data(), payload);
      const bool is_whole = slot == payload;
      REQUIRE(is_whole);
    }
    return streamed;
  };

  CHECK(write(100, Duration(1200)) == 0);
  CHECK(write(2, Duration(50'000)) + write(100, Duration(1200)) == 0);
  const std::size_t streamed = write(1000, Duration(3000));
  CHECK((may_stream ? streamed > 980 : streamed == 0));
  write(SlotWriter::kStreamedInARow, Duration(500));
  CHECK(write(100, Duration(500)) == 0);

  // While streaming is no faster it is seldom tried, but it is not given up for good.
  streaming = Duration(4000);
  CHECK(write(2000, Duration(3000)) < 100);
  streaming = Duration(1000);
  write(1000, Duration(3000));
  CHECK((write(1000, Duration(3000)) > 980) == may_stream);
}

}  // namespace
}  // namespace sharp::test
