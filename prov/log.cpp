#include "prov/log.hpp"

#include <rdma/providers/fi_log.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>

#include "base/digest.hpp"
#include "base/launcher.hpp"
#include "base/parse.hpp"

namespace sharp::prov {
namespace {

constexpr std::array kLevelNames{"warn", "trace", "info", "debug"};  // By fi_log_level.

// As libfabric reads them. FI_LOG_PROV is a list of providers, or after ^ of those to leave out.
bool passes_filters(fi_log_level level) try {
  const Environment set = read_environment("FI_LOG_");
  if (const auto providers = set.find("FI_LOG_PROV"); providers != set.end()) {
    const bool excludes = providers->second.starts_with('^');
    const auto names = split(std::string_view(providers->second).substr(excludes ? 1 : 0), ',');
    if (!providers->second.empty() && (std::ranges::count(names, "sharp") > 0) == excludes) {
      return false;
    }
  }
  const auto chosen = set.find("FI_LOG_LEVEL");
  return chosen != set.end() &&
         std::count(kLevelNames.begin() + level, kLevelNames.end(), to_lower(chosen->second)) > 0;
} catch (const std::bad_alloc&) {
  return level == FI_LOG_WARN;
}

bool is_logged(const fi_provider* provider, fi_log_level level) {
  return provider != nullptr ? fi_log_enabled(provider, level, FI_LOG_CORE) != 0
                             : passes_filters(level);
}

void write_log(const fi_provider* provider, fi_log_level level, std::string_view text) {
  const auto size = static_cast<int>(text.size());
  const char* start = text.data();  // NOLINT(*-stringview-data-usage): the size goes with it.
  if (provider != nullptr) {
    fi_log(provider, level, FI_LOG_CORE, provider->name, 0, "%.*s\n", size, start);
  } else {
    static_cast<void>(
        std::fprintf(stderr, "sharp:%d:<%s> %.*s\n", ::getpid(), kLevelNames[level], size, start));
  }
}

}  // namespace

void LoggingPlatform::warn_of(std::string_view cause, std::string_view text) {
  const bool is_shown = std::getenv("FI_LOG_LEVEL") == nullptr  // NOLINT(*-mt-unsafe)
                            ? is_first_to_meet(cause)
                            : is_logged(provider_, FI_LOG_WARN);
  if (is_shown) write_log(provider_, FI_LOG_WARN, text);
}

void LoggingPlatform::inform(std::string_view text) {
  if (is_logged(provider_, FI_LOG_INFO)) write_log(provider_, FI_LOG_INFO, text);
}

bool LoggingPlatform::is_first_to_meet(std::string_view cause) try {
  constexpr std::size_t kMostCauses = 1024;
  constexpr std::size_t kMostClaims = 8;
  const std::scoped_lock lock(mutex_);
  if (causes_.size() == kMostCauses) causes_.clear();
  if (!causes_.insert(Digest().add(cause).value()).second) return false;

  Descriptor claim;
  if (!claim_warning(find_launch(environment("")), cause, claim)) return false;
  if (claims_.size() == kMostClaims) claims_.pop_front();
  claims_.emplace_back(std::move(claim));
  return true;
} catch (const std::bad_alloc&) {
  return true;
}

}  // namespace sharp::prov
