#pragma once

#include <string_view>
#include <vector>

#include "aggregation/fragment_record.hpp"
#include "engine/proto/routes.hpp"
#include "lane/lanes.hpp"

namespace sharp {

// Some sends, and the trace records of those that the lanes have yet to finish.
struct Sends : Completion {
  std::vector<Span> records;

  void end_records(Status result) {
    if (records.empty()) [[likely]] {
      return;
    }
    for (Span& record : records) record.end(result);
    records.clear();
  }

  // Forgets any failure, unless some are still pending. Returns whether it has.
  bool reset() {
    if (pending == 0) static_cast<Completion&>(*this) = {};
    return pending == 0;
  }
};

// The one place where a group's transfers are counted and, while tracing is on, recorded.
class TransferLog {
 public:
  TransferLog(Lanes& lanes, const Routes& routes) : lanes_(&lanes), routes_(&routes) {}

  Lanes& lanes() const { return *lanes_; }
  Tracer& tracer() const { return lanes_->tracer(); }
  bool is_on() const { return is_on_; }

  // Called as each collective starts, so that it is recorded whole or not at all. Returns is_on().
  bool follow_tracer() { return is_on_ = tracer().is_on(); }
  // The collective that the following transfers belong to.
  void begin(Collective collective, std::uint64_t sequence, const char* algorithm) {
    collective_ = collective;
    sequence_ = sequence;
    algorithm_ = algorithm;
  }

  void count(const Link& via, Direction direction, std::size_t bytes) {
    ++activity_;
    lanes_->count(via.kind(), direction, bytes);
  }
  // A fragment has gone to an aggregator, or a result has come. No lane carries these.
  void count_offloaded() { ++activity_; }
  // Changes whenever a message moves.
  std::uint32_t activity() const { return activity_; }

  static TransferPath eager_path(const FlowRef& with, std::size_t size, std::uint16_t number) {
    return {size <= kShortLimit ? Tier::short_inline : Tier::bcopy,
            with.link->capabilities().tagged ? Kind::tagged : Kind::active_message,
            with.index << 16 | number};
  }

  [[gnu::noinline]] Span begin_record(const FlowRef& with, Direction direction, std::size_t bytes,
                                      std::uint64_t time, const TransferPath& path) const {
    const TextId algorithm = tracer().label(algorithm_);
    return tracer().begin(SHARP_TRACE_TRANSFER, time, [&](Record& record) {
      record.text = algorithm;
      record.as.transfer = {.group = routes_->identity(),
                            .sequence = sequence_,
                            .remote_address = path.remote_address,
                            .key = path.key,
                            .bytes = static_cast<std::uint32_t>(bytes),
                            .message = path.message,
                            .rank = routes_->rank(),
                            .peer = with.peer,
                            .collective = code(collective_),
                            .lane = code(with.link->kind()),
                            .tier = code(path.tier),
                            .kind = code(path.kind),
                            .direction = code(direction)};
    });
  }

  // The record stays open in `sends` unless the lane is done with the message.
  [[gnu::noinline]] void record_send(const FlowRef& to, std::size_t bytes, std::uint64_t time,
                                     const TransferPath& path, bool is_done, Sends& sends) const {
    Span record = begin_record(to, Direction::send, bytes, time, path);
    if (is_done && path.tier == Tier::short_inline && !to.link->capabilities().inter_host) {
      return record.end_at_last_reading();
    }
    if (is_done) return record.end(Status::ok);
    sends.records.push_back(std::move(record));
    tracer().lapse();
  }

  // For a fragment as it is sent, or its result as it is awaited. `aggregator` is HOST:PORT.
  [[gnu::noinline]] Span begin_offload_record(std::string_view aggregator,
                                              const aggregation::Grant& grant,
                                              const aggregation::Frame& frame,
                                              Direction direction) const {
    const TextId address = tracer().text(aggregator);
    Span span = tracer().begin(SHARP_TRACE_FRAGMENT, tracer().now(), [&](Record& record) {
      record.text = address;
      record.as.fragment =
          describe_fragment(routes_->identity(), routes_->rank(), grant, frame, direction);
    });
    tracer().lapse();
    return span;
  }

 private:
  Lanes* lanes_;
  const Routes* routes_;
  std::uint64_t sequence_ = 0;
  const char* algorithm_ = nullptr;
  std::uint32_t activity_ = 0;
  Collective collective_{};
  bool is_on_ = false;
};

}  // namespace sharp
