#pragma once

#include <rdma/fi_eq.h>

#include <cstdint>

#include "prov/objects/domain.hpp"
#include "prov/wait/poller.hpp"
#include "prov/wait/wait_object.hpp"

namespace sharp::prov {

// It counts messages itself, and leaves RMA and atomics to a counter of the inner provider's, which
// alone sees those that arrive. Reading it drives every endpoint that is bound to it.
class Counter : public FabricObject<fid_cntr>, public Shared {
 public:
  Counter(Domain& domain, const fi_cntr_attr& attr, void* context);

  // These take the domain's lock themselves, so as not to hold it while they yield or sleep.
  int close();
  std::uint64_t read() { return poll().successes; }
  std::uint64_t read_errors() { return poll().failures; }
  // `Count` is a member of Counts.
  template <auto Count>
  int add(std::uint64_t value);
  template <auto Count>
  int set(std::uint64_t value);
  int wait(std::uint64_t threshold, int timeout);
  int control(int command, void* argument) const { return wait_.control(command, argument); }
  int try_wait();
  // For a poll set: whether a count has changed since the last call.
  bool has_changed();

  // The rest is for endpoints, which hold the lock.
  Domain& domain() const { return *domain_; }
  Poller& endpoints() { return endpoints_; }
  void count_success() { change(own_.successes, 1); }
  void count_failure() { change(own_.failures, 1); }
  // Opened on first use.
  fid_cntr& inner();

 private:
  struct Counts {
    std::uint64_t successes = 0;
    std::uint64_t failures = 0;

    friend bool operator==(Counts, Counts) = default;
  };

  void change(std::uint64_t& count, std::uint64_t by);
  Counts total() const;
  Counts poll(Polled& polled);
  Counts poll();

  Use<Domain> domain_;
  WaitObject wait_;
  Poller endpoints_{wait_.fd()};
  Counts last_seen_;  // By the application.
  Counts last_polled_;
  Counts own_;  // Modulo 2^64, since setting the total may take more away than these hold.
  Owned<fid_cntr> inner_;
};

}  // namespace sharp::prov
