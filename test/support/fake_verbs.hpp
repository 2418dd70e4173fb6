#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "lane/verbs/verbs.hpp"

namespace sharp::test {

// RDMA devices in memory, for injecting faults. They are stricter than Soft-RoCE: they enforce the
// longest message, the queue depth, PSNs, and the order of teardown.
class FakeFabric {
 public:
  struct Device {
    std::string name = "fake0";
    ibv_port_state state = IBV_PORT_ACTIVE;
    std::uint8_t speed = 1;
    std::map<std::uint32_t, std::pair<ibv_gid_type, std::string>> gids{
        {1, {IBV_GID_TYPE_ROCE_V2, "::ffff:192.0.2.1"}}};
  };

  std::unique_ptr<verbs::Verbs> make_verbs(std::vector<Device> devices);
  std::size_t live_objects() const {
    return objects_.size() + queue_pairs_.size() + regions_.size();
  }
  std::size_t queue_pairs() const { return queue_pairs_.size(); }
  // Of the memory that can be written from outside.
  std::size_t writable_bytes() const;

  std::uint32_t max_message = 100000;
  std::size_t calls = 0;
  std::size_t failing_call = 0;  // The call with this number fails.
  bool refuses_registration = false;
  bool drops_everything = false;
  bool overruns_queues = false;
  unsigned lost_ack_odds = 0;  // One request in so many arrives, but its sender sees a failure.

  std::vector<std::string> misuses;
  std::size_t requests = 0;
  std::size_t signaled = 0;
  std::size_t sent_inline = 0;
  std::map<std::string, std::size_t> bytes_written;  // By device.
  std::vector<std::uint32_t> psns;

 private:
  class Library;

  struct Request {
    ibv_send_wr wr;
    ibv_sge memory;
    unsigned tries = 0;
  };
  struct QueuePair {
    ibv_qp qp{};
    ibv_qp_attr attr{};
    std::deque<Request> requests;
    bool finished = false;  // Its last receive has been reported.
  };
  struct Region {
    ibv_mr mr{};
    int access = 0;
  };
  struct Queues {
    std::deque<ibv_wc> completions;
    std::deque<std::pair<std::uint64_t, ibv_sge>> receives;
    const void* parent = nullptr;
    std::string device;
  };

  void run(QueuePair& from);
  ibv_wc_status deliver(QueuePair& from, QueuePair& to, const Request& request);
  void complete(QueuePair& pair, ibv_wc_status status);
  bool allows(std::uint32_t key, const ibv_pd* pd, std::uint64_t address, std::size_t size,
              int access) const;

  std::map<const void*, Queues> objects_;  // Contexts, PDs, CQs and SRQs.
  std::map<std::uint32_t, QueuePair> queue_pairs_;
  std::map<std::uint32_t, Region> regions_;
  std::uint32_t last_number_ = 0;
  std::mt19937_64 random_{1};
};

}  // namespace sharp::test
