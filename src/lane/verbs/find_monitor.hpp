#pragma once

#include <atomic>

#include "base/platform.hpp"
#include "base/status.hpp"
#include "lane/verbs/options.hpp"
#include "lane/verbs/unmap_log.hpp"

namespace sharp::verbs {

// The process's log. If no monitor works, this throws Error, and the first time also warns that the
// lane will do `instead`.
inline UnmapLog& find_monitor(Platform& platform, const char* instead) {
  try {
    return process_unmap_log();
  } catch (const Error& error) {
    static std::atomic<bool> has_warned = false;
    if (!has_warned.exchange(true)) {
      platform.warn_of("no memory monitor",
                       fmt::format("no memory monitor works, so {}: {}", instead, error.what()));
    }
    throw Error(Status::unsupported, "no memory monitor works: {}", error.what());
  }
}

// An owner on RDMA has a registration cache of its own, and so is faster than staging. Throws
// Error(Status::unsupported) if the lane should yield to it.
inline void check_monitor(const Options& options, Platform& platform) {
  if (options.use == Use::if_fastest && options.owner_has_rdma && options.cache_bytes > 0) {
    find_monitor(platform, "the owner's transport is used in place of the verbs lane");
  }
}

}  // namespace sharp::verbs
