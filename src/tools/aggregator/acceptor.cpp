#include "tools/aggregator/acceptor.hpp"

#include <fmt/core.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <ctime>

namespace sharp::aggregator {
namespace {

// So that a flood of connections does not starve the handshakes that have begun.
constexpr int kAcceptsInTurn = 64;
constexpr Duration kAcceptRetryTime = std::chrono::milliseconds(100);
constexpr Duration kMostGrace = std::chrono::seconds(1);

Duration process_cpu_time() {
  timespec time{};
  ::clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
}

}  // namespace

Acceptor::Acceptor(const Context& context, Poller& poller, Descriptor listener,
                   const aggregation::Secret& secret, std::vector<Worker*> workers)
    : context_(&context),
      poller_(&poller),
      listener_(std::move(listener)),
      secret_(&secret),
      workers_(std::move(workers)),
      start_(poller.now()),
      recorder_(*context.log, context.trace, context.address),
      closer_(poller, context.limits.handshakes) {
  poller.add(listener_.get(), this);
}

Time Acceptor::tend() {
  recorder_.note_poll();
  const std::size_t before = entries_.size();
  bool needs_polling = false;
  for (auto entry = entries_.begin(); entry != entries_.end();) {
    if (tend(*entry)) {
      entry = entries_.erase(entry);
    } else {
      needs_polling |= (entry++)->applicant.needs_polling();
    }
  }
  if (next_accept_ <= poller_->now() || (newcomer_ && entries_.size() < before)) accept_some();

  Time next = std::min(next_accept_, closer_.tend());
  if (!entries_.empty()) {
    next = std::min(next, entries_.front().applicant.since() + context_->limits.handshake_time);
  }
  return needs_polling ? kAtOnce : next;
}

void Acceptor::accept_some() {
  next_accept_ = kAtOnce;
  for (int count = 0; count < kAcceptsInTurn; ++count) {
    if ((!newcomer_ && !accept_one()) || !make_room()) return;
    Applicant& applicant =
        entries_.emplace_back(std::move(newcomer_), *secret_, poller_->now()).applicant;
    try {
      poller_->add(applicant.socket(), &applicant);
    } catch (const Error& failure) {
      context_->log->warn(failure.what());
      entries_.pop_back();
    }
  }
}

bool Acceptor::accept_one() {
  const int socket = ::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
  if (socket >= 0) {
    newcomer_ = Descriptor(socket);
  } else if (errno == EAGAIN) {
    next_accept_ = kNever;
  } else if (errno != ECONNABORTED && errno != EINTR) {
    // As without a descriptor to spare. The connection stays in the backlog.
    context_->log->warn(system_error("cannot accept a connection", errno).what());
    next_accept_ = poller_->now() + kAcceptRetryTime;
  }
  return socket >= 0;
}

bool Acceptor::make_room() {
  const Limits& limits = context_->limits;
  if (entries_.size() < limits.handshakes) return true;
  Applicant& oldest = entries_.front().applicant;
  const Time end_of_grace = oldest.since() + std::min(kMostGrace, limits.handshake_time / 10);
  if (poller_->now() < end_of_grace) {
    next_accept_ = end_of_grace;
    return false;
  }
  oldest.fail(
      fmt::format("it has its limit of {} handshakes, and this was the oldest (--max-handshakes)",
                  limits.handshakes));
  refuse(oldest);
  entries_.pop_front();
  return true;
}

bool Acceptor::tend(Entry& entry) {
  using enum Applicant::State;
  Applicant& applicant = entry.applicant;
  if (applicant.needs_polling()) applicant.on_events(0);
  if (applicant.state() == wants_session) return admit(applicant);
  if (applicant.state() == wants_status) answer_status(entry);

  const Duration limit = context_->limits.handshake_time;
  if (applicant.state() != failed && poller_->now() - applicant.since() >= limit) {
    applicant.fail(fmt::format("the handshake and the request took over {:g} s (--handshake-time)",
                               std::chrono::duration<double>(limit).count()));
  }
  return applicant.state() == failed && refuse(applicant);
}

bool Acceptor::admit(Applicant& applicant) {
  const aggregation::Request& request = applicant.request();
  std::shared_ptr<Allotment> session;
  try {
    session = context_->admission->admit(request);
  } catch (const Error& refusal) {
    context_->log->write(Log::Topic::refusals,
                         fmt::format("refused {} at {}: {}", describe_host(request),
                                     applicant.peer(), refusal.what()));
    recorder_.refused(request, refusal);
    closer_.end(applicant.release(), refusal.what());
    return true;
  }
  poller_->remove(applicant.socket());
  workers_[session->thread]->post(Worker::Join{session, request, applicant.release()});
  return true;
}

bool Acceptor::refuse(Applicant& applicant) {
  // One that has its report closes the connection, which is no failure.
  if (!applicant.has_asked_for_status()) {
    context_->log->write(
        applicant.is_authenticated() ? Log::Topic::refusals : Log::Topic::strangers,
        fmt::format("dropped a connection from {}: {}", applicant.peer(), applicant.failure()));
  }
  closer_.end(applicant.release(), applicant.failure());
  return true;
}

void Acceptor::answer_status(Entry& entry) {
  if (!entry.survey) {
    entry.survey = std::make_shared<Survey>(workers_.size(), *poller_);
    for (Worker* worker : workers_) worker->post(entry.survey);
  }
  std::optional<Report> report = entry.survey->take();
  if (!report) return;
  const Admission::Links& links = context_->links;
  report->address = context_->address;
  report->uptime = poller_->now() - start_;
  report->cpu_time = process_cpu_time();
  report->threads = workers_.size();
  report->megabits =
      links.transport == Transport::verbs ? links.verbs_megabits : links.tcp_megabits;
  report->memory_limit = context_->limits.memory;
  report->usage = context_->admission->usage();
  entry.applicant.send_report(to_json(*report));
}

}  // namespace sharp::aggregator
