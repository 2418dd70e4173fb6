#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <list>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <unordered_map>

#include "client/api/communicator.hpp"

namespace sharp::client {

// An endpoint with its groups and requests, for any number of threads. The calls are those of
// sharp_client.h, and throw Error or std::runtime_error.
//
// Of the threads that wait, one polls the CQ and the others sleep until it has found something.
class Worker {
 public:
  using Id = std::int64_t;

  explicit Worker(const EntryPreference& preference);

  Name name() const { return client_.name(); }
  // Makes the threads that are waiting or joining throw.
  void interrupt();

  Id join(std::span<const Name> names, const std::size_t* job_ranks, std::size_t job_size,
          Seconds timeout);
  Id make_subgroup(Id parent, std::span<const std::size_t> ranks, std::uint64_t key);
  bool is_on_one_host(Id group);
  void leave(Id group);

  Id start(Id group, sharp_collective call, const void* input, void* output);
  Id send(Id group, std::int64_t to, std::int64_t tag, Bytes data);
  Id receive(Id group, std::int64_t from, std::int64_t tag, MutableBytes buffer);

  // These two give nothing if the time runs out.
  std::optional<std::size_t> wait(Id request, std::chrono::milliseconds timeout);
  std::optional<Id> wait_watched(std::chrono::milliseconds timeout);
  void watch(Id request);
  void release(Id request);
  std::string diagnose(Id request, bool times_out);

 private:
  struct Request {
    Completion completion;
    fi_addr_t address = FI_ADDR_NOTAVAIL;  // Of its group or channel, once it has been posted.
    std::size_t source = 0;
  };

  // A receive from any source, or a later one with its group and tag, which must not take a message
  // that is due to it. Only the first that could take a sender's message looks for one.
  struct UnmatchedReceive {
    Request* request;
    Id group;
    std::optional<std::size_t> source;
    std::int64_t tag;
    MutableBytes buffer;
  };

  Communicator& find_group(Id group);
  Request& find_request(Id request);
  Id add_group(Communicator group);
  Id add_request(auto post);
  void post(Request& request, sharp_collective call, const void* input, void* output);
  void post_message(Request& request, fi_addr_t channel, const void* input, void* output,
                    std::size_t size);
  bool match_a_receive();
  void fail_unmatched(auto which, int error, const char* reason);
  bool wait_until(std::unique_lock<std::mutex>& lock, std::chrono::milliseconds timeout,
                  auto is_done);
  bool poll(std::unique_lock<std::mutex>& lock, Clock::time_point deadline);
  void wake_waiters();

  std::mutex mutex_;
  std::condition_variable has_polled_;
  bool is_polling_ = false;
  std::atomic<bool> is_interrupted_ = false;
  Id last_id_ = 0;
  std::unordered_map<Id, Request> requests_;  // Before the endpoint, which uses them until closed.
  std::set<Id> watched_;
  std::list<UnmatchedReceive> unmatched_;
  Clock::time_point last_unmatched_;  // When the latest was added.
  std::size_t last_source_ = 0;

  Client client_;
  const sharp_ops_ep* ops_;
  std::unordered_map<Id, Communicator> groups_;
};

}  // namespace sharp::client
