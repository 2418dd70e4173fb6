#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "lane/lane.hpp"
#include "lane/verbs/completion_reader.hpp"
#include "lane/verbs/options.hpp"
#include "lane/verbs/reachability.hpp"
#include "lane/verbs/verbs_link.hpp"

namespace sharp::verbs {

// RDMA over a pool of reliable connections. Eager messages are sends into a shared receive queue.
// Longer ones are RDMA writes into the receiver's buffer, striped over the rails, whose immediate
// data is the id from the clear-to-send.
class VerbsLane final : public Lane {
 public:
  struct Surroundings {
    Platform* platform;
    Tracer* tracer;
    StableMemory* stable;
    Registry::FindLog find_log;
    Header control_header;  // For the LaneControlQueue.
    Placement placement{};
  };

  // Throws Error.
  VerbsLane(std::unique_ptr<Verbs> verbs, const Options& options, const Surroundings& surroundings);

  std::uint64_t address() const override { return context_.address; }
  Connect connect(const Contact& peer) override;
  Link& link(const Contact& peer) override;
  void on_control(Link& from, Bytes message) override;
  bool poll(MessageSink& sink) override;
  bool awaits_setup_lane() const override { return context_.awaits_handshake; }
  std::size_t max_connections() const override { return pool_.size(); }
  void cancel(Completion& completion) override;
  void find_recipients(const Completion& completion,
                       std::vector<const Link*>& links) const override;
  void announce_closing() override { pool_.close_all(); }
  LaneCounters counters() const override { return counters_; }
  std::string devices() const override;
  void describe(Findings& findings) override;
  Prover* prover() override { return &reachability_; }

 private:
  VerbsLink& link_at(std::uint64_t address, Link& setup) {
    return links_.try_emplace(address, context_, address, setup).first->second;
  }
  void drain(Connection& connection);

  // Destroyed from the bottom up: queue pairs, then registrations, then the rails that they are on.
  std::unique_ptr<Verbs> verbs_;
  bool accepts_strangers_;
  LaneCounters counters_;
  Rails rails_;
  PortSurvey survey_;
  Reachability reachability_;
  LaneControlQueue control_;
  CompletionReader reader_{context_};
  Registry registry_;
  Exposures exposures_;
  LinkContext context_;
  std::unordered_map<std::uint64_t, VerbsLink> links_;
  ConnectionPool pool_{context_};
};

}  // namespace sharp::verbs
