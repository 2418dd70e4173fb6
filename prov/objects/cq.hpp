#pragma once

#include <rdma/fi_eq.h>

#include <atomic>
#include <cstddef>
#include <deque>
#include <string>

#include "base/queue.hpp"
#include "prov/abi.hpp"
#include "prov/objects/domain.hpp"
#include "prov/wait/poller.hpp"
#include "prov/wait/wait_object.hpp"

namespace sharp::prov {

// Takes completions from the inner provider and from the collective endpoint. It grows rather than
// overflow. Reading it drives every endpoint that is bound to it.
class CompletionQueue : public FabricObject<fid_cq>, public Shared {
 public:
  CompletionQueue(Domain& domain, const fi_cq_attr& attr, void* context);
  ~CompletionQueue() { wait_.leave_set(); }

  // These take the domain's lock themselves, so as not to hold it while they yield or sleep.
  ssize_t read(void* buffer, std::size_t count) { return read_from(buffer, count, nullptr); }
  ssize_t read_from(void* buffer, std::size_t count, fi_addr_t* sources);
  ssize_t wait_and_read(void* buffer, std::size_t count, const void* condition, int timeout);
  ssize_t wait_and_read_from(void* buffer, std::size_t count, fi_addr_t* sources,
                             const void* condition, int timeout);
  ssize_t read_error(fi_cq_err_entry* entry, std::uint64_t flags);
  int signal();
  int control(int command, void* argument);
  int try_wait();

  // The rest is for endpoints, which hold the lock.
  Domain& domain() const { return *domain_; }
  Poller& endpoints() { return endpoints_; }

  void write(const fi_cq_tagged_entry& entry, fi_addr_t source) {
    entries_.push({entry, source, false});
    announce();
  }
  void write_error(const fi_cq_err_entry& entry, std::string text);
  // The same two calls, as fi_peer(3) gives them to a peer.
  fid_peer_cq& as_peer() { return peer_; }

 private:
  struct Entry {
    fi_cq_tagged_entry tagged;  // The other formats are its first so many bytes.
    fi_addr_t source;
    bool failed;  // Then it stands for the first of `errors_`.
  };

  struct Failure {
    fi_cq_err_entry entry;
    std::string text;
  };

  struct Peer : fid_peer_cq {
    CompletionQueue* queue;
  };

  void announce() {
    if (wait_.fd() != nullptr && !is_being_read_) [[unlikely]] {
      wait_.fd()->set_ready(true);
    }
  }
  void update_wait_fd();
  ssize_t poll(void* buffer, std::size_t count, fi_addr_t* sources, Polled& polled);
  ssize_t advance_and_take(void* buffer, std::size_t count, fi_addr_t* sources, Polled& polled);
  ssize_t take(void* buffer, std::size_t count, fi_addr_t* sources);

  Use<Domain> domain_;
  DomainLock* lock_;
  std::size_t entry_size_;
  Queue<Entry> entries_;
  WaitObject wait_;
  Poller endpoints_{wait_.fd()};
  bool is_being_read_ = false;  // Then the reader sees what is written, and need not be woken.
  std::deque<Failure> errors_;
  ErrorText error_text_;
  Peer peer_{};
  std::atomic<bool> signaled_ = false;
};

}  // namespace sharp::prov
