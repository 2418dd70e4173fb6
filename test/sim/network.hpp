#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <random>
#include <vector>

#include "base/digest.hpp"
#include "engine/fault/liveness.hpp"
#include "lane/lane.hpp"

// Hosts, and the lanes between them, in virtual time. All that happens follows from the seed.
namespace sharp::sim {

// A message on its way, as a test may change, copy or keep it.
struct Packet {
  LaneKind lane;
  Rank from;
  Rank to;
  Header header;
  std::vector<std::byte> payload;
};

struct NetworkOptions {
  std::vector<std::uint64_t> hosts;  // By node, numbered from 0.
  TransferCosts remote;  // A `host_byte_ps` is also the speed that the nodes' settings state.
  std::uint64_t seed = 1;
  // Random delays, which reorder messages between hosts; push-back; and sends that complete later.
  bool is_rough = true;
  // The payloads of collectives are not carried, which lets thousands of ranks share one buffer.
  bool is_hollow = false;
  std::uint32_t aggregators = 0;  // Which every node lists: see Daemons.
};

// A message costs each end the lane's time for it and its bytes, and then the lane's latency.
// Between hosts, the bytes take the time of the host's one port instead of the sender's.
class Network : NonMovable {
 public:
  static constexpr std::chrono::seconds kCutoff{30};

  struct Station {
    std::uint64_t host = 0;
    Time busy_until{};
    bool is_gone = false;
    std::size_t open_transfers = 0;  // That may touch its buffers.
  };

  // `wake` is told when a node has something to do.
  Network(NetworkOptions options, std::function<void(Rank, Time)> wake);
  ~Network();

  std::unique_ptr<Lane> make_lane(Rank node, LaneKind kind);
  std::unique_ptr<Liveness> make_liveness(Rank node);

  const NetworkOptions& options() const { return options_; }
  HostIndex hosts() const { return static_cast<HostIndex>(ports_.size()); }
  Time now() const { return now_; }
  Time now(Rank node) const { return std::max(now_, stations_[node].busy_until); }
  void charge(Rank node, std::uint64_t picoseconds);
  void at(Time time, std::function<void()> event);
  void wake(Rank node, Time time) { wake_(node, time); }
  // Runs the next event, unless that is after `limit`.
  bool step(Time limit);

  Station& operator[](Rank node) { return stations_[node]; }
  std::uint64_t random(std::uint64_t below) { return random_() % below; }
  void cut_off(std::uint64_t host) { cut_at_[host] = now_; }
  void inject(Packet packet, Duration delay = {});
  // Queues bytes at the port of a node's host, and says when the last of them has left.
  Time pass_port(Rank node, std::size_t bytes, std::uint64_t picoseconds);
  Duration travel_time(const TransferCosts& costs);

  std::uint64_t bytes_sent_by(std::uint64_t host) const { return ports_[host].bytes; }
  // Of every delivery and its time.
  std::uint64_t fingerprint() const { return fingerprint_.value(); }

  std::function<void(Packet&)> tap;  // Sees each message as it leaves.

 private:
  class SimLane;
  class SimLiveness;

  struct Port {
    Time busy_until{};
    std::uint64_t bytes = 0;
  };

  bool is_parted(Rank a, Rank b) const;
  // Charges the sender, and says when it arrives.
  Time transmit(const Lane& lane, Rank from, std::size_t bytes, SendHint hint);
  void deliver(const Packet& packet, std::size_t size);
  SimLane*& lane_of(Rank node, LaneKind kind) { return lanes_[node * kMaxLaneKinds + index(kind)]; }

  NetworkOptions options_;
  std::function<void(Rank, Time)> wake_;
  std::mt19937_64 random_;
  Time now_;
  std::multimap<Time, std::function<void()>> events_;  // Those of one time stay in order.
  std::vector<Station> stations_;
  std::vector<Port> ports_;
  std::vector<SimLane*> lanes_;
  std::map<std::uint64_t, Time> cut_at_;
  Digest fingerprint_;
};

}  // namespace sharp::sim
