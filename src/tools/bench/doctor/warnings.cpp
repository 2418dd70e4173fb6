#include "tools/bench/doctor/warnings.hpp"

#include <fmt/core.h>
#include <rdma/fabric.h>
#include <rdma/fi_ext.h>
#include <rdma/providers/fi_log.h>
#include <rdma/providers/fi_prov.h>

#include <algorithm>
#include <cstdlib>
#include <mutex>
#include <string_view>
#include <utility>

#include "base/immortal.hpp"
#include "base/parse.hpp"
#include "client/client.hpp"

namespace sharp::bench::doctor {
namespace {

// libfabric uses it until the process ends, and from any thread.
struct Log {
  fi_ops_log ops{};
  fid_logging handle{{}, &ops};
  bool echoes = false;
  std::mutex mutex;
  std::vector<std::string> warnings;
};

void write_line(const fi_provider* provider, fi_log_level level, fi_log_subsys /*subsystem*/,
                const char* /*function*/, int /*line*/, const char* message) noexcept try {
  Log& log = immortal<Log>();
  const std::string_view text = trim(message);
  const std::scoped_lock lock(log.mutex);
  if (log.echoes) fmt::print(stderr, "libfabric:{}: {}\n", provider->name, text);
  if (level == FI_LOG_WARN && std::string_view(provider->name) == "sharp" &&
      std::ranges::count(log.warnings, text) == 0) {
    log.warnings.emplace_back(text);
  }
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the line is lost.
}

}  // namespace

// NOLINTBEGIN(concurrency-mt-unsafe)
void collect_warnings() {
  Log& log = immortal<Log>();
  log.echoes = std::getenv("FI_LOG_LEVEL") != nullptr;
  if (!log.echoes) {
    // Otherwise sharp gives each warning on only one of the ranks that share a kernel.
    ::setenv("FI_LOG_LEVEL", "warn", 1);
    ::unsetenv("FI_LOG_PROV");
  }
  log.ops.log = write_line;
  client::check(fi_import_log(FI_VERSION(1, 17), 0, &log.handle), "fi_import_log");
}
// NOLINTEND(concurrency-mt-unsafe)

std::vector<std::string> take_warnings() {
  Log& log = immortal<Log>();
  const std::scoped_lock lock(log.mutex);
  return std::exchange(log.warnings, {});
}

std::string explain_failure_to_open(const std::exception& error) {
  const std::vector<std::string> warnings = take_warnings();
  return "cannot open an endpoint: " + (warnings.empty() ? error.what() : warnings.back());
}

}  // namespace sharp::bench::doctor
