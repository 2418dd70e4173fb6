#pragma once

#include <rdma/providers/fi_prov.h>

#include <atomic>
#include <deque>
#include <mutex>
#include <set>
#include <string_view>

#include "base/platform.hpp"
#include "base/uninherited.hpp"

namespace sharp::prov {

// The running system, with libfabric's log. Until libfabric has loaded sharp, which under an owner
// it may never do, lines go to standard error, filtered by FI_LOG_LEVEL and FI_LOG_PROV.
//
// Release builds of libfabric log nothing unless asked to, and a user whose job has failed should
// not need a second run to learn why. So warnings are shown unasked, but each cause only once. Once
// FI_LOG_LEVEL is set, those filters decide.
class LoggingPlatform final : public Platform {
 public:
  void log_as(const fi_provider& provider) { provider_ = &provider; }

  void warn(std::string_view text) override { warn_of(text, text); }
  void warn_of(std::string_view cause, std::string_view text) override;
  void inform(std::string_view text) override;

 private:
  bool is_first_to_meet(std::string_view cause);

  std::atomic<const fi_provider*> provider_ = nullptr;
  std::mutex mutex_;
  std::set<std::uint64_t> causes_;  // Their digests.
  std::deque<UninheritedDescriptor> claims_;
};

}  // namespace sharp::prov
