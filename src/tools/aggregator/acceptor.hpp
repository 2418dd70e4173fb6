#pragma once

#include <list>
#include <memory>
#include <utility>
#include <vector>

#include "aggregation/recorder.hpp"
#include "tools/aggregator/applicant.hpp"
#include "tools/aggregator/closer.hpp"
#include "tools/aggregator/context.hpp"
#include "tools/aggregator/worker.hpp"

namespace sharp::aggregator {

// Accepts connections, and takes each through its handshake and its request. It then hands it to
// the thread of its session, answers it with a report, or refuses it. No worker ever sees a
// connection that has not proved the secret.
//
// At the limit of handshakes a newcomer displaces the oldest, so idle connections cannot keep hosts
// out. But each has a grace first, during which newcomers wait in the kernel's backlog, so a large
// job that connects all at once does not displace itself.
class Acceptor final : NonMovable, Watcher {
 public:
  // The listening socket does not block. The secret and the workers must outlive it.
  Acceptor(const Context& context, Poller& poller, Descriptor listener,
           const aggregation::Secret& secret, std::vector<Worker*> workers);

  // Call it after each dispatch of the poller. Returns the deadline for the next.
  Time tend();

 private:
  struct Entry {
    Entry(Descriptor socket, const aggregation::Secret& secret, Time now)
        : applicant(std::move(socket), secret, now) {}

    Applicant applicant;
    std::shared_ptr<Survey> survey;
  };

  void on_events(std::uint32_t /*events*/) override { next_accept_ = kAtOnce; }
  void accept_some();
  bool accept_one();
  bool make_room();

  // These return whether the entry is done with.
  bool tend(Entry& entry);
  bool admit(Applicant& applicant);
  bool refuse(Applicant& applicant);
  void answer_status(Entry& entry);

  const Context* context_;
  Poller* poller_;
  Descriptor listener_;
  const aggregation::Secret* secret_;
  std::vector<Worker*> workers_;
  Time start_;
  aggregation::Recorder recorder_;
  Closer closer_;

  std::list<Entry> entries_;  // The oldest first.
  Descriptor newcomer_;       // Accepted, and waiting for room.
  Time next_accept_ = kAtOnce;
};

}  // namespace sharp::aggregator
