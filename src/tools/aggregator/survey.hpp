#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include "tools/aggregator/poller.hpp"
#include "tools/aggregator/report.hpp"

namespace sharp::aggregator {

// Collects each thread's part of a report, so that no thread reads another's sessions or waits for
// it. The last to answer wakes the one that asked.
class Survey : NonMovable {
 public:
  Survey(std::size_t threads, Poller& asker) : missing_(threads), asker_(&asker) {}

  void answer(const Traffic& traffic, std::vector<SessionReport> sessions) {
    const std::lock_guard lock(mutex_);
    report_.traffic += traffic;
    std::ranges::move(sessions, std::back_inserter(report_.sessions));
    if (--missing_ == 0) asker_->wake();
  }

  // The traffic and the sessions, once all have answered.
  std::optional<Report> take() {
    const std::lock_guard lock(mutex_);
    return missing_ == 0 ? std::optional(std::move(report_)) : std::nullopt;
  }

 private:
  std::mutex mutex_;
  std::size_t missing_;
  Poller* asker_;
  Report report_;
};

}  // namespace sharp::aggregator
