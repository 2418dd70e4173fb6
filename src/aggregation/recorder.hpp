#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "aggregation/wire.hpp"
#include "base/non_movable.hpp"
#include "trace/tracer.hpp"

namespace sharp::aggregation {

// The trace of one thread of an aggregator. Only one thread at a time may use it and its sessions'
// recorders, which it must outlive. All threads write to the process's one file. Without a folder
// in the options, nothing is recorded.
class Recorder : NonMovable {
 public:
  // `address` is the HOST:PORT that the aggregator listens on.
  Recorder(Platform& platform, const TraceOptions& options, std::string_view address);

  // For a request that gets no grant.
  void refused(const Request& request, const Error& reason);
  // Once in each turn of the event loop. It dates the end of a killed aggregator.
  void note_poll() { tracer_.note_poll(); }

 private:
  friend class SessionRecorder;

  Span begin_session(const Request& request, const Grant& grant);

  Tracer tracer_;
  Span thread_;
};

// Records one session. It must be given only requests and frames that have been checked.
//
// When the first operand of a fragment arrives, a receive begins for every host. So the records
// that are open at any moment name the hosts that the session waits for.
class SessionRecorder : NonMovable {
 public:
  // `first` is any host's request.
  SessionRecorder(Recorder& recorder, const Request& first, const Grant& grant);

  // For each host, the first too.
  void admitted(const Request& request);
  // The Reducer has accepted all of this operand.
  void received(Rank host, const Frame& fragment) {
    if (!hosts_.empty()) end_receive(host, fragment);
  }
  // Before it is handed to the first host's connection.
  void sending(const Frame& result) {
    if (!hosts_.empty()) begin_for_all(sends_, result, Direction::send);
  }
  void sent(Rank host, const Frame& result) {
    if (!hosts_.empty()) sends_[slot_of(result) + host].end(Status::ok);
  }
  // The status is ok if a host has left with no fragment open. Nothing is recorded after this.
  void end(Status status, std::string_view reason);

 private:
  struct Host {
    Rank rank = SHARP_TRACE_NO_RANK;
    Span record;
  };

  std::size_t slot_of(const Frame& frame) const {
    return (std::size_t{frame.flow} * grant_.window + frame.number % grant_.window) * hosts_.size();
  }
  void begin_for_all(std::vector<Span>& records, const Frame& frame, Direction direction);
  void end_receive(Rank host, const Frame& fragment);

  Recorder* recorder_;
  std::uint64_t group_;
  Grant grant_;
  std::vector<Host> hosts_;  // Empty unless it is recording.
  // By slot, and then by host.
  std::vector<Span> receives_;
  std::vector<Span> sends_;
};

}  // namespace sharp::aggregation
