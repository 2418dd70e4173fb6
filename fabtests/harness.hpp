#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include <atomic>
#include <functional>
#include <source_location>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "client/client.hpp"
#include "client/rendezvous.hpp"

// What the conformance programs share. They use libfabric's public API only, on any provider.
namespace sharp::fabtests {

using client::check;
using client::Group;

// Fails the case.
void expect(bool holds, const std::string& rule,
            std::source_location where = std::source_location::current());

// Thrown by all ranks alike, for what the provider does not claim to offer.
struct Skip : std::runtime_error {
  using runtime_error::runtime_error;
};

// The context of an operation, which records how it ended.
struct Call : fi_context2 {
  Call() : fi_context2{} {}

  std::atomic<int> completions = 0;
  int error = 0;
  fi_cq_tagged_entry entry{};
};

struct Job {
  client::ClientOptions options;  // As the command line has them.
  std::size_t iterations;
  std::size_t size;  // Of the largest transfer, in bytes.
  client::Rendezvous* rendezvous;

  std::size_t rank() const { return rendezvous->rank(); }
  std::size_t ranks() const { return rendezvous->size(); }
};

// One rank's endpoint, with every rank in its AV. Waits throw after a minute.
class Rank : public client::Client {
 public:
  using Adjust = std::function<void(client::ClientOptions&)>;

  Rank(const Job& job, std::uint64_t caps, const Adjust& adjust = {});
  Rank(const Rank&) = delete;
  Rank& operator=(const Rank&) = delete;
  ~Rank();

  // Reads the CQ into the Calls that it names.
  void progress() const;
  void poll_until(const std::function<bool()>& done) const;
  // Returns the call's error.
  int await(const Call& call) const;
  // Repeats a call while it returns -FI_EAGAIN.
  void post(std::string_view name, const std::function<ssize_t()>& call) const;
  // Waits for all ranks, without using the provider.
  void barrier() const { job_->rendezvous->barrier(); }

  // Joins a group of these ranks in this order, or of all ranks if none are given.
  Group join(std::span<const std::size_t> members = {}) const;

  std::size_t rank() const { return job_->rank(); }
  std::size_t ranks() const { return job_->ranks(); }
  fi_addr_t next() const { return addresses[(rank() + 1) % ranks()]; }
  std::size_t previous_rank() const { return (rank() + ranks() - 1) % ranks(); }

  std::vector<fi_addr_t> addresses;  // By rank.
  // Completions that name no Call.
  mutable std::vector<fi_cq_tagged_entry> strays;

 private:
  void progress_and_yield() const;

  const Job* job_;
  std::vector<client::Name> names_;  // By rank.
};

struct Case {
  const char* name;
  void (*run)(const Job& job);
};

// The whole of main().
int run(int argc, char** argv, const char* purpose, std::span<const Case> cases) noexcept;

}  // namespace sharp::fabtests
