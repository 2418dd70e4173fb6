#include "prov/log.hpp"

#include <rdma/providers/fi_log.h>

#include <cstdlib>

#include "base/digest.hpp"
#include "base/launcher.hpp"

namespace sharp::prov {
namespace {

void write_log(const fi_provider& provider, fi_log_level level, std::string_view text) {
  fi_log(&provider, level, FI_LOG_CORE, provider.name, 0, "%.*s\n", static_cast<int>(text.size()),
         text.data());
}

}  // namespace

void LoggingPlatform::warn_of(std::string_view cause, std::string_view text) {
  const bool is_shown = std::getenv("FI_LOG_LEVEL") == nullptr  // NOLINT(*-mt-unsafe)
                            ? is_first_to_meet(cause)
                            : fi_log_enabled(provider_, FI_LOG_WARN, FI_LOG_CORE) != 0;
  if (is_shown) write_log(*provider_, FI_LOG_WARN, text);
}

void LoggingPlatform::inform(std::string_view text) {
  if (fi_log_enabled(provider_, FI_LOG_INFO, FI_LOG_CORE) != 0) {
    write_log(*provider_, FI_LOG_INFO, text);
  }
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
