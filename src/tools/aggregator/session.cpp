#include "tools/aggregator/session.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <new>
#include <string>
#include <tuple>
#include <utility>

namespace sharp::aggregator {

using aggregation::Frame;
using aggregation::Kind;
using aggregation::Request;

namespace {

// No frame marks the end of a call. A session that has been idle for so long is taken to be between
// calls, and one that has waited for so long is stalled.
constexpr Duration kQuietTime = std::chrono::milliseconds(500);

Error shutting_down() {
  return {Status::canceled, "it is shutting down"};
}

std::string describe_session(const Allotment& session) {
  return fmt::format("job {:08x}, group {:016x}, team {}", session.job_label, session.first.group,
                     session.first.team);
}

}  // namespace

class Session::Host final : NonMovable, public aggregation::Connection::Receiver, public Watcher {
 public:
  Host(Session& session, const Request& asked, std::unique_ptr<aggregation::TcpConnection> tcp)
      : request(asked), link(std::move(tcp), *this), session_(&session) {}

  MutableBytes place(const Frame& frame) override { return session_->place(*this, frame); }
  void arrived(const Frame& frame) override { session_->arrived(*this, frame); }
  void sent(const Frame& frame) override { session_->sent(*this, frame); }
  void on_events(std::uint32_t events) override { session_->advance(*this, events); }

  Request request;
  HostLink link;
  bool is_polled = false;
  bool may_owe_acknowledgement = false;

 private:
  Session* session_;
};

Session::Session(SessionThread& thread, std::shared_ptr<Allotment> allotment)
    : thread_(&thread),
      allotment_(std::move(allotment)),
      grant_(allotment_->grant),
      hosts_(allotment_->first.hosts),
      progress_(thread.poller.now()),
      meter_(progress_) {
  try {
    open();
  } catch (const Error& failure) {
    end(failure);
  }
}

Session::~Session() = default;

void Session::open() {
  const Request& first = allotment_->first;
  polled_.reserve(first.hosts);
  reducer_.emplace(first.hosts, grant_);
  if (grant_.by_verbs != 0) open_verbs();
  recorder_.emplace(thread_->recorder, first, grant_);
  thread_->context->log->write(
      Log::Topic::sessions,
      fmt::format("{}: opened for {} hosts over {}, with a window of {} x {} KiB",
                  describe_session(*allotment_), first.hosts, pool_ ? "verbs" : "tcp",
                  grant_.window, grant_.fragment_size / KiB));
}

// No host has had the grant yet, so all of them can still take TCP instead.
void Session::open_verbs() {
  const Context& context = *thread_->context;
  try {
    promise_.emplace(stable_, reducer_->memory());
    pool_.emplace(aggregation::VerbsPool::Surroundings{context.log, &thread_->lane_tracer, &stable_,
                                                       context.verbs, context.verbs.recovery_time},
                  hosts_.size());
  } catch (const Error& failure) {
    if (context.links.transport == Transport::verbs) {
      throw Error(failure.status(), "it cannot use verbs: {}", failure.what());
    }
    context.log->warn(fmt::format("a session takes TCP, and not verbs: {}", failure.what()));
    grant_.by_verbs = 0;
    grant_.megabits = context.links.tcp_megabits;
  }
}

void Session::join(const Request& request, std::unique_ptr<aggregation::TcpConnection> connection) {
  try {
    check_terms(request);
  } catch (const Error& failure) {
    end(failure);
  }
  if (allotment_->ending) {
    return thread_->closer.end(std::move(connection), allotment_->ending->what());
  }

  hosts_[request.host] = std::make_unique<Host>(*this, request, std::move(connection));
  Host& host = *hosts_[request.host];
  recorder_->admitted(request);
  blame(host, [&] {
    thread_->poller.add(host.link.connection().socket(), &host);
    send(host, {.kind = Kind::grant, .size = sizeof grant_}, bytes_of(grant_));
    if (pool_) host.link.use_verbs(*pool_, host);
  });
}

// The newcomer has the job's key, so it is the group that is in disorder, and no host should wait.
void Session::check_terms(const Request& request) const {
  const auto terms = [](const Request& of) {
    return std::tie(of.hosts, of.ranks, of.fragment_size, of.window, of.wants_verbs);
  };
  if (terms(request) != terms(allotment_->first)) {
    throw Error(Status::mismatch, "{} and {} asked for different terms",
                describe_host(allotment_->first), describe_host(request));
  }
  if (const auto& holder = hosts_[request.host]) {
    throw Error(Status::mismatch, "{} and {} both claim to be host {}",
                describe_host(holder->request), describe_host(request), request.host);
  }
}

void Session::poll() {
  // Advancing one host may add others, which then wait for the next turn.
  const std::size_t count = polled_.size();
  for (std::size_t i = 0; i < count; ++i) advance(*polled_[i], 0);
  std::erase_if(polled_, [](Host* host) {
    host->is_polled = host->link.connection().needs_polling();
    return !host->is_polled;
  });
  is_busy_ = false;
  if (!polled_.empty() && !allotment_->ending) make_busy();
}

void Session::tick() {
  const Time now = thread_->poller.now();
  for (const auto& host : hosts_) {
    if (!host || !host->may_owe_acknowledgement) continue;
    blame(*host, [&] { host->may_owe_acknowledgement = host->link.check_delivery(now); });
    thread_->needs_tick |= host->may_owe_acknowledgement;
  }
  if (thread_->is_draining && is_idle() && now - progress_ >= kQuietTime) end(shutting_down());
}

void Session::end(const Error& reason) {
  if (allotment_->ending) return;
  allotment_->ending = reason;
  make_busy();
}

void Session::close() {
  const Error& reason = *allotment_->ending;
  const Context& context = *thread_->context;
  std::vector<bool> told;
  for (const auto& host : hosts_) told.push_back(host != nullptr);
  context.admission->close(*allotment_, reason, std::move(told));
  const bool ends_well =
      is_idle() && (reason.status() == Status::canceled || reason.status() == Status::unreachable);
  if (recorder_) recorder_->end(ends_well ? Status::ok : reason.status(), reason.what());
  context.log->write(Log::Topic::sessions,
                     fmt::format("{}: ended after {} bytes in: {}", describe_session(*allotment_),
                                 meter_.read(thread_->poller.now()).bytes_in, reason.what()));

  // A host that has heard of the end finds the session's share free.
  std::vector<std::unique_ptr<aggregation::TcpConnection>> connections;
  for (const auto& host : hosts_) {
    if (host) connections.push_back(host->link.release());
  }
  context.admission->release(*allotment_);
  for (auto& connection : connections) thread_->closer.end(std::move(connection), reason.what());
}

SessionReport Session::report() {
  const Time now = thread_->poller.now();
  const auto connected = std::ranges::count_if(hosts_, [](const auto& host) { return !!host; });
  SessionReport report{allotment_, pool_.has_value(), static_cast<Rank>(connected),
                       meter_.read(now), std::nullopt};
  if (const auto wait = reducer_->wait(); wait && now - progress_ >= kQuietTime) {
    report.stall = {wait->sequence, now - progress_, {}};
    for (const Rank host : wait->hosts) {
      report.stall->waits_for.push_back(
          {host, hosts_[host] ? std::optional(hosts_[host]->request) : std::nullopt});
    }
  }
  return report;
}

// Ends the session in the host's name if the action fails. It does nothing after the end.
template <class Action>
void Session::blame(Host& host, Action action) {
  if (allotment_->ending) return;
  try {
    action();
  } catch (const Error& failure) {
    end(Error(failure.status(), "{} {}", describe_host(host.request), failure.what()));
  } catch (const std::bad_alloc&) {
    end(Error(Status::no_memory, "it is out of memory"));
  }
}

void Session::advance(Host& host, std::uint32_t events) {
  blame(host, [&] {
    host.link.advance(events);
    note_use(host);
  });
}

void Session::send(Host& host, const Frame& frame, Bytes payload) {
  blame(host, [&] {
    host.link.connection().send(frame, payload);
    note_use(host);
  });
}

void Session::note_use(Host& host) {
  host.may_owe_acknowledgement = thread_->needs_tick = true;
  if (host.is_polled || !host.link.connection().needs_polling()) return;
  host.is_polled = true;
  polled_.push_back(&host);
  make_busy();
}

void Session::make_busy() {
  if (!std::exchange(is_busy_, true)) thread_->busy.push_back(this);
}

MutableBytes Session::place(Host& host, const Frame& frame) {
  if (frame.kind == Kind::ping) return {};
  if (frame.kind != Kind::fragment) {
    throw Error(Status::invalid, "sent a frame of kind {} in a session",
                static_cast<int>(frame.kind));
  }
  if (!reducer_->has_open_fragments()) {
    if (thread_->is_draining && sequence_ && frame.sequence != *sequence_) end(shutting_down());
    progress_ = thread_->poller.now();
  }
  if (allotment_->ending) throw Error(*allotment_->ending);
  sequence_ = frame.sequence;
  return reducer_->place(host.request.host, frame);
}

void Session::arrived(Host& host, const Frame& frame) {
  if (frame.kind == Kind::ping) {
    return send(host, {.kind = Kind::pong, .number = awaited_host()}, {});
  }
  const Time now = thread_->poller.now();
  const auto result = reducer_->arrived(host.request.host, frame);
  recorder_->received(host.request.host, frame);
  for (Meter* meter : {&meter_, &thread_->meter}) meter->add(frame.size, 0, now);
  if (!result) return;

  progress_ = now;
  recorder_->sending(result->frame);
  const auto hosts = static_cast<Rank>(hosts_.size());
  for (Rank n = 0; n < hosts; ++n) {
    send(*hosts_[aggregation::nth_recipient(grant_, hosts, n)], result->frame, result->payload);
  }
}

void Session::sent(Host& host, const Frame& result) {
  reducer_->note_sent(host.request.host, result);
  recorder_->sent(host.request.host, result);
  for (Meter* meter : {&meter_, &thread_->meter}) meter->add(0, result.size, thread_->poller.now());
}

Rank Session::awaited_host() const {
  if (reducer_->has_open_fragments()) return reducer_->awaited_host();
  const auto absent = std::ranges::find_if(hosts_, [](const auto& host) { return !host; });
  return absent == hosts_.end() ? aggregation::kNoHost : static_cast<Rank>(absent - hosts_.begin());
}

bool Session::is_idle() const {
  return !reducer_ || (!reducer_->has_open_fragments() && !reducer_->has_unsent_results());
}

}  // namespace sharp::aggregator
