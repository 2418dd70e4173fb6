#include "tools/aggregator/log.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <utility>

#include "aggregation/text.hpp"

namespace sharp::aggregator {

void Log::write(Topic topic, std::string_view text) {
  const std::lock_guard lock(mutex_);
  Bucket& bucket = buckets_.at(static_cast<std::size_t>(topic));
  const Time time = now();
  if (bucket.full_at - time > (bucket.burst - 1) * bucket.interval) {
    ++bucket.dropped;
    return;
  }
  bucket.full_at = std::max(bucket.full_at, time) + bucket.interval;
  const std::uint64_t dropped = std::exchange(bucket.dropped, 0);
  print(fmt::format("sharp-aggregator: {}{}\n", aggregation::printable(text),
                    dropped > 0 ? fmt::format(" ({} such lines were left out)", dropped) : ""));
}

// A log that cannot be written, or that nobody reads, is no reason to stop serving.
void Log::print(std::string_view line) {
  pollfd room{STDERR_FILENO, POLLOUT, 0};
  if (::poll(&room, 1, 0) != 1) return;
  static_cast<void>(std::fwrite(line.data(), 1, line.size(), stderr));
}

}  // namespace sharp::aggregator
