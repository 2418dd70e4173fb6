#pragma once

#include <cstddef>
#include <cstdint>
#include <set>
#include <span>
#include <utility>
#include <vector>

#include "lane/verbs/handshake.hpp"

namespace sharp::verbs {

// What one member of a ring has found by writing from each of its rails to each of the next one's.
struct TrialResult {
  std::uint64_t host;
  HalfAddress ports;
  Reach reached;
};

// Sorts all the ports of a group into networks, within which any two reach each other.
//
// Ports are on one network if a chain of trial writes links them. A ring does not link them all,
// because neighbours may have opened different ports, or have one down. So ports are also taken to
// be on one network if they have the same subnet, or else the same position in their hosts, unless
// a write that has failed says otherwise.
class Networks {
 public:
  explicit Networks(std::span<const TrialResult> ring);

  // Between two members, by their places in the ring. It leaves out the ports that no write has
  // gone through, unless no others would do. Swapping the two transposes it.
  Reach reach(std::size_t from, std::size_t to);

 private:
  // A port's id is its member's place times kMaxRails, plus its rail.
  struct Node {
    std::size_t parent;
    std::vector<std::size_t> unreached{};  // For a root: ports that its network failed to reach.
    bool is_proven = false;                // Some write has gone through this port.
    bool is_suspect = false;               // One to the same position has failed.
  };

  const QueuePairAddress& port(std::size_t id) const {
    return ring_[id / kMaxRails].ports[id % kMaxRails];
  }
  bool is_dead(std::size_t id) const {
    return port(id).mtu == 0 || (nodes_[id].is_suspect && !nodes_[id].is_proven);
  }
  std::size_t root(std::size_t id);
  void merge(std::size_t a, std::size_t b);
  void add_writes(std::size_t member);
  void merge_shared_ports();
  std::set<Gid> divided_subnets() const;
  template <class Key>
  void merge_alike(const Key& key);

  std::span<const TrialResult> ring_;
  std::vector<Node> nodes_;
  std::vector<std::pair<std::size_t, std::size_t>> failures_;
};

}  // namespace sharp::verbs
