// libFuzzer's entry to sharp-trace. The input is trace files, one after another.

#include <cstdint>
#include <fstream>
#include <string_view>

#include "support/scratch.hpp"
#include "tools/trace/reading.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  const sharp::test::Scratch folder;
  std::string_view rest(reinterpret_cast<const char*>(data), size);
  for (int file = 0; file < 8 && !rest.empty(); ++file) {
    const std::string_view bytes = rest.substr(0, rest.find(SHARP_TRACE_MAGIC, 1));
    std::ofstream(folder.path() + "/" + std::to_string(file) + SHARP_TRACE_SUFFIX) << bytes;
    rest.remove_prefix(bytes.size());
  }
  try {
    static_cast<void>(sharp::trace::Job(folder.path()));
  } catch (const std::runtime_error&) {
    return 0;  // Nothing could be read, and it has said so.
  }
  sharp::test::run_every_command(folder.path());
  return 0;
}
