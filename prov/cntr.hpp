#pragma once

#include <rdma/fi_eq.h>

#include <cstdint>
#include <vector>

#include "prov/domain.hpp"
#include "prov/waiting.hpp"

namespace sharp::prov {

class Endpoint;

// It counts messages itself, and leaves RMA and atomics to a counter of the inner provider's, which
// alone sees those that arrive. Reading it drives every endpoint that is bound to it.
class Counter : public fid_cntr, public Shared {
 public:
  using Handle = fid_cntr;

  Counter(Domain& domain, const fi_cntr_attr& attr, void* context);
  static fi_ops* fid_ops();

  // These take the domain's lock themselves, so as not to hold it while they yield or sleep.
  int close();
  std::uint64_t read() { return poll().successes; }
  std::uint64_t read_errors() { return poll().failures; }
  int add(std::uint64_t value);
  int add_errors(std::uint64_t value);
  int set(std::uint64_t value);
  int set_errors(std::uint64_t value);
  int wait(std::uint64_t threshold, int timeout);

  // The rest is for endpoints, which hold the lock.
  Domain& domain() const { return *domain_; }
  void attach(Endpoint& endpoint);
  void detach(Endpoint& endpoint) { std::erase(endpoints_, &endpoint); }
  void count_success() { ++own_.successes; }
  void count_failure() { ++own_.failures; }
  // Opened on first use.
  fid_cntr& inner();

 private:
  struct Counts {
    std::uint64_t successes = 0;
    std::uint64_t failures = 0;
  };

  Counts total() const;
  Counts poll(Polled& polled);
  Counts poll();

  Use<Domain> domain_;
  bool can_wait_;
  Counts own_;  // Modulo 2^64, since setting the total may take more away than these hold.
  std::vector<Endpoint*> endpoints_;
  Owned<fid_cntr> inner_;
};

}  // namespace sharp::prov
