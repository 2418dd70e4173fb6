#pragma once

#include <rdma/fi_collective.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "client/client.hpp"
#include "tools/bench/doctor/examination.hpp"

namespace sharp::bench::doctor {

// The settings that hold an endpoint to one rail.
Environment settings_for(const Rail& rail);

// The names of the ports in the findings of a topic, which is "port" or "unused port".
std::vector<std::string> ports_in(const Findings& findings, std::string_view topic);

// An endpoint of sharp, and its one group. Calls block, and throw if they fail or time out.
class Probe {
 public:
  struct Terms {
    client::ClientOptions client;
    client::Seconds timeout;
  };

  // `overrides` take the place of the user's settings, for this endpoint alone.
  explicit Probe(const Terms& terms, const Environment& overrides = {});

  client::Name name() const { return client_.name(); }
  Findings findings() const;
  // Nothing if the lane is on.
  std::optional<std::string> why_off(const char* lane) const;
  std::uint64_t sent_bytes(const char* lane) const;
  void make_progress() const { fi_cq_read(client_.cq.get(), nullptr, 0); }

  void join(std::span<const client::Name> names);
  Agreement agreement() const;
  void broadcast(std::span<std::uint64_t> words, std::size_t root);

 private:
  const sharp_ops_ep& extension() const { return *client_.extension(); }
  [[noreturn]] void time_out(const char* what) const;

  // sharp's own time-out says whom it was waiting for, so this one is longer.
  client::Seconds last_resort_;
  client::Completion done_;
  client::Client client_;
  std::optional<client::Group> group_;
};

}  // namespace sharp::bench::doctor
