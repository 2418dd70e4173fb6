#include <cstddef>
#include <cstdint>
#include <span>

#include "tools/aggregator/fuzzer.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's entry.
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  sharp::test::fuzz_aggregator(std::as_bytes(std::span(data, size)));
  return 0;
}
