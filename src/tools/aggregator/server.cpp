#include "tools/aggregator/server.hpp"

#include <fmt/core.h>
#include <pthread.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <exception>
#include <thread>
#include <utility>
#include <vector>

#include "tools/aggregator/acceptor.hpp"
#include "tools/aggregator/listener.hpp"
#include "tools/aggregator/resources.hpp"
#include "tools/aggregator/worker.hpp"

namespace sharp::aggregator {
namespace {

constexpr Duration kDrainCheckInterval = std::chrono::milliseconds(10);

// Counts SIGTERM and SIGINT. Threads that start later inherit the mask that blocks them.
class StopSignals final : NonMovable, Watcher {
 public:
  explicit StopSignals(Poller& poller) {
    sigset_t signals;
    ::sigemptyset(&signals);
    ::sigaddset(&signals, SIGTERM);
    ::sigaddset(&signals, SIGINT);
    ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
    descriptor_ = Descriptor(::signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
    if (!descriptor_) throw system_error("cannot watch for signals", errno);
    poller.add(descriptor_.get(), this);
  }

  int count() const { return count_; }

 private:
  void on_events(std::uint32_t /*events*/) override {
    signalfd_siginfo signal{};
    while (::read(descriptor_.get(), &signal, sizeof signal) > 0) ++count_;
  }

  Descriptor descriptor_;
  int count_ = 0;
};

// It ends the worker's sessions as it goes.
class WorkerThread : NonMovable {
 public:
  explicit WorkerThread(const Context& context)
      : worker(context), thread_([this, &context] { run(*context.log); }) {}
  ~WorkerThread() {
    worker.post(Worker::Stop{});
    thread_.join();
  }

  Worker worker;

 private:
  // A session's failures end only that session. After any other, the thread's hosts would wait for
  // an aggregator that still accepts jobs, so it is better gone.
  void run(Log& log) {
    ::pthread_setname_np(::pthread_self(), "sharp-sessions");
    try {
      worker.run();
    } catch (const std::exception& failure) {
      log.warn(failure.what());
      std::_Exit(1);
    }
  }

  std::thread thread_;
};

void announce(const Listener& listener, const ServeOptions& options) {
  if (!options.list_file.empty()) append_to_list(options.list_file, listener.advertised);
  fmt::print("listening on {}\n", listener.bound.text());
  static_cast<void>(std::fflush(stdout));
}

}  // namespace

void serve(const ServeOptions& options, const aggregation::Secret& secret,
           const TraceOptions& trace, verbs::Options verbs, Log& log) {
  // Whoever reads the log may go away.
  static_cast<void>(std::signal(SIGPIPE, SIG_IGN));
  Poller poller(log);
  StopSignals signals(poller);
  const Limits limits = fit_descriptors(options, log);
  Listener listener = listen_on(options.listen, log);
  verbs.cache_bytes = 0;  // Each session's memory stays mapped, so no monitor is needed.
  const Admission::Links links = find_links(options, verbs, listener.megabits, log);
  Admission admission(log, limits, options.threads, links);
  const Context context{&log, &admission, listener.advertised.text(), limits, links, trace, verbs};

  std::deque<WorkerThread> threads;
  std::vector<Worker*> workers;
  while (workers.size() < options.threads) workers.push_back(&threads.emplace_back(context).worker);
  Acceptor acceptor(context, poller, std::move(listener.socket), secret, workers);
  announce(listener, options);
  while (signals.count() == 0) poller.dispatch(acceptor.tend());

  admission.drain();
  for (Worker* worker : workers) worker->post(Worker::Drain{});
  log.write(Log::Topic::daemon, fmt::format("draining {} sessions", admission.usage().sessions));
  const Time deadline = poller.now() + options.drain_time;
  while (signals.count() == 1 && poller.now() < deadline &&
         !(admission.usage().sessions == 0 && std::ranges::all_of(workers, &Worker::is_empty))) {
    poller.dispatch(std::min(acceptor.tend(), poller.now() + kDrainCheckInterval));
  }
}

}  // namespace sharp::aggregator
