#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <random>
#include <set>
#include <string>
#include <vector>

#include "lane/verbs/verbs.hpp"

namespace sharp::test {

// RDMA devices in memory, for injecting faults. They are stricter than Soft-RoCE: they enforce the
// longest message, the queue depth, PSNs, addresses, partitions, and the order of teardown.
class FakeFabric {
 public:
  struct Device {
    std::string name = "fake0";
    ibv_port_state state = IBV_PORT_ACTIVE;
    std::uint8_t speed = 32;  // EDR
    std::map<std::uint32_t, std::pair<ibv_gid_type, std::string>> gids{
        {1, {IBV_GID_TYPE_ROCE_V2, "::ffff:192.0.2.1"}}};
    std::uint8_t width = 2;  // 4X
    std::uint16_t lid = 0;   // Zero on Ethernet.
    int network = 0;         // Packets pass between the ports of one network, and no others.
    std::vector<std::uint16_t> pkeys{0xffff};
    std::string adapter{};
    ibv_transport_type transport = IBV_TRANSPORT_IB;
    std::uint32_t vendor = 0x02c9;
    bool has_srq = true;
    bool reuses_queue_pairs = true;  // As irdma does not.
    int host = 0;
  };

  std::unique_ptr<verbs::Verbs> make_verbs(std::vector<Device> devices);
  std::size_t live_objects() const {
    return objects_.size() + queue_pairs_.size() + regions_.size();
  }
  std::size_t queue_pairs() const { return queue_pairs_.size(); }
  // Of the memory that can be written from outside.
  std::size_t writable_bytes() const;
  std::size_t registered_bytes() const;

  std::uint32_t max_message = 100000;
  int max_queue_pairs = 131072;  // As a ConnectX-6 reports.
  bool runs_at_once = false;     // A request is tried as it is posted.
  std::size_t calls = 0;
  std::size_t failing_call = 0;  // The call with this number fails.
  bool refuses_registration = false;
  bool drops_everything = false;
  bool overruns_queues = false;
  unsigned lost_ack_odds = 0;  // One request in so many arrives, but its sender sees a failure.

  std::function<bool(const Device&)> is_unplugged = [](const Device&) { return false; };
  // Asked as a GID is read, and may change the port's table.
  std::function<void(Device&)> on_gid_query = [](Device&) {};
  // With a clock, a request waits as long as its queue pair's time-out and retries say.
  std::function<Time()> clock;
  // As on RoCE, where the kernel resolves the address as a queue pair is connected.
  std::function<int(const Device&, const ibv_gid&)> look_up = [](auto&, auto&) { return 0; };

  struct Path {
    const Device* from;
    ibv_qp_attr attr;
    bool is_trial;  // It has no shared receive queue.
  };
  std::vector<Path> paths;  // Of every queue pair that has been connected.
  std::map<std::pair<std::string, std::string>, std::size_t> bytes_between;  // By devices.
  std::size_t relaxed_registrations = 0;

  std::vector<std::string> misuses;
  std::size_t requests = 0;
  std::size_t signaled = 0;
  std::size_t sent_inline = 0;
  std::size_t receive_batches = 0;
  std::size_t receiver_not_ready = 0;                // Tries that have found no receive.
  std::map<std::string, std::size_t> bytes_written;  // By device.
  std::vector<std::uint32_t> psns;

 private:
  class Library;

  struct Request {
    ibv_send_wr wr;
    ibv_sge memory;
    unsigned tries = 0;
    Time first_try{};
  };
  struct QueuePair {
    ibv_qp qp{};
    ibv_qp_attr attr{};
    std::deque<Request> requests;
    bool finished = false;  // Its last receive has been reported.
    const Device* device = nullptr;
    bool was_used = false;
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
    std::size_t capacity = 0;  // Of a CQ or an SRQ.
  };

  bool carries(const QueuePair& from, const QueuePair& to) const;
  void retry(QueuePair& from);
  void run(QueuePair& from);
  ibv_wc_status deliver(QueuePair& from, QueuePair& to, const Request& request);
  void complete(QueuePair& pair, ibv_wc_status status);
  bool allows(std::uint32_t key, const ibv_pd* pd, std::uint64_t address, std::size_t size,
              int access) const;

  std::map<const void*, Queues> objects_;  // Contexts, PDs, CQs and SRQs.
  std::map<std::uint32_t, QueuePair> queue_pairs_;
  std::set<std::uint32_t> busy_;  // Those that may have requests.
  std::map<std::uint32_t, Region> regions_;
  std::uint32_t last_number_ = 0;
  std::mt19937_64 random_{1};
};

}  // namespace sharp::test
