#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "aggregation/recorder.hpp"
#include "aggregation/reducer.hpp"
#include "aggregation/verbs_pool.hpp"
#include "lane/stable_memory.hpp"
#include "tools/aggregator/closer.hpp"
#include "tools/aggregator/context.hpp"
#include "tools/aggregator/host_link.hpp"
#include "tools/aggregator/meter.hpp"
#include "tools/aggregator/poller.hpp"
#include "tools/aggregator/report.hpp"

namespace sharp::aggregator {

class Session;

// What the sessions of one thread share.
struct SessionThread : NonMovable {
  explicit SessionThread(const Context& shared)
      : context(&shared),
        poller(*shared.log),
        closer(poller, shared.limits.connections),
        recorder(*shared.log, shared.trace, shared.address),
        lane_tracer(*shared.log),
        meter(poller.now()) {}

  const Context* context;
  Poller poller;
  Closer closer;
  aggregation::Recorder recorder;
  Tracer lane_tracer;  // It is off: the recorder has each fragment.
  Meter meter;
  std::vector<Session*> busy;  // Those that need poll() after this batch of events.
  bool needs_tick = false;
  bool is_draining = false;
};

// Connects the hosts of one session to its Reducer. Whatever goes wrong with a host or with the
// session sets `ending` in its Allotment, and the thread then calls close().
class Session : NonMovable {
 public:
  Session(SessionThread& thread, std::shared_ptr<Allotment> allotment);
  ~Session();

  const Allotment& allotment() const { return *allotment_; }

  // Sends the host its grant.
  void join(const aggregation::Request& request,
            std::unique_ptr<aggregation::TcpConnection> connection);
  // Call it once for each time that it is in `busy`, which it may enter again.
  void poll();
  // Looks for cut-off hosts, and for the end of a drain. It sets `needs_tick` if it needs another.
  void tick();
  // The first reason stays.
  void end(const Error& reason);
  // Tells the hosts, and gives back all that it holds.
  void close();

  SessionReport report();

 private:
  class Host;

  void open();
  void open_verbs();
  void check_terms(const aggregation::Request& request) const;
  template <class Action>
  void blame(Host& host, Action action);
  void advance(Host& host, std::uint32_t events);
  void send(Host& host, const aggregation::Frame& frame, Bytes payload);
  void note_use(Host& host);
  void make_busy();

  MutableBytes place(Host& host, const aggregation::Frame& frame);
  void arrived(Host& host, const aggregation::Frame& frame);
  void sent(Host& host, const aggregation::Frame& result);
  Rank awaited_host() const;
  bool is_idle() const;

  SessionThread* thread_;
  std::shared_ptr<Allotment> allotment_;
  aggregation::Grant grant_;

  // Destroyed from the bottom up, so that nothing can touch the buffers when they are unmapped.
  std::optional<aggregation::Reducer> reducer_;
  StableMemory stable_;
  std::optional<StableMemory::Promise> promise_;
  std::optional<aggregation::VerbsPool> pool_;
  std::optional<aggregation::SessionRecorder> recorder_;
  std::vector<std::unique_ptr<Host>> hosts_;  // Null until each has connected.

  std::vector<Host*> polled_;  // Those whose connections need polling.
  bool is_busy_ = false;
  std::optional<std::uint64_t> sequence_;  // Of the latest call.
  Time progress_;                          // The latest result, or the end of an idle time.
  Meter meter_;
};

}  // namespace sharp::aggregator
