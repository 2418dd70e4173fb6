#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <string_view>

#include "base/platform.hpp"

namespace sharp::aggregator {

// The system, with a log on standard error that any thread may write. Each topic has its own token
// bucket, so a flood neither fills the log nor hides the other topics.
class Log : public Platform {
 public:
  enum class Topic : std::uint8_t { daemon, sessions, refusals, strangers };

  void write(Topic topic, std::string_view text);

  void warn(std::string_view text) override { write(Topic::daemon, text); }
  void inform(std::string_view /*text*/) override {}

 protected:
  virtual void print(std::string_view line);

 private:
  struct Bucket {
    int burst;
    Duration interval;  // Between lines, once the burst is spent.
    Time full_at{};
    std::uint64_t dropped = 0;
  };

  std::mutex mutex_;
  std::array<Bucket, 4> buckets_{{{32, std::chrono::seconds(10)},
                                  {512, std::chrono::seconds(1)},
                                  {16, std::chrono::seconds(10)},
                                  {16, std::chrono::seconds(60)}}};
};

}  // namespace sharp::aggregator
