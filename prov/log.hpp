#pragma once

#include <rdma/providers/fi_prov.h>

#include <deque>
#include <mutex>
#include <set>
#include <string_view>

#include "base/platform.hpp"
#include "base/uninherited.hpp"

namespace sharp::prov {

// The running system, with libfabric's log.
//
// Release builds of libfabric log nothing unless asked to, and a user whose job has failed should
// not need a second run to learn why. So warnings are shown unasked, but each cause only once. Once
// FI_LOG_LEVEL is set, libfabric decides, and is given them all.
class LoggingPlatform final : public Platform {
 public:
  explicit LoggingPlatform(const fi_provider& provider) : provider_(&provider) {}

  void warn(std::string_view text) override { warn_of(text, text); }
  void warn_of(std::string_view cause, std::string_view text) override;
  void inform(std::string_view text) override;

 private:
  bool is_first_to_meet(std::string_view cause);

  const fi_provider* provider_;
  std::mutex mutex_;
  std::set<std::uint64_t> causes_;  // Their digests.
  std::deque<UninheritedDescriptor> claims_;
};

}  // namespace sharp::prov
