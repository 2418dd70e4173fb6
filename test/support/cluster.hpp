#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "engine/engine.hpp"
#include "support/fake_platform.hpp"

namespace sharp::test {

// How a join or a collective has ended.
struct Outcome {
  bool done = false;
  Status status = Status::ok;
  std::string text;
};

// A sum of 32-bit integers, each rank's a function of its rank and a seed.
struct Sum : Outcome {
  Sum(Rank rank, std::size_t count, std::uint32_t seed);
  bool is_right(Rank ranks) const;

  std::uint32_t salt;
  std::vector<std::uint32_t> input;
  std::vector<std::uint32_t> output;
  PreparedCollective call;
};

// Real engines and real shared memory in one thread. In place of the peer lane is a wire that
// delays, reorders and pushes back at random, from a seed.
class Cluster : Listener {
 public:
  struct Node {
    FakePlatform platform;
    StableMemory stable;
    Tracer tracer{platform};
    std::unique_ptr<Engine> engine;
    bool stopped = false;
    std::size_t wire_sends = 0;
    std::vector<Message> in_flight;  // Towards this node.
  };

  // `prepare` may change a node's settings, or spoil its platform, before its engine starts.
  using Prepare = std::function<void(Rank, Settings&, FakePlatform&)>;
  // `equip` makes one of its lanes.
  using Equip = std::function<std::unique_ptr<Lane>(Node&)>;
  explicit Cluster(Rank size, const Prepare& prepare = {}, std::uint64_t seed = 1,
                   const Equip& equip = {});
  ~Cluster() override;

  Node& operator[](Rank rank) { return nodes_[rank]; }
  Rank size() const { return static_cast<Rank>(nodes_.size()); }

  Group& start_join(Rank node, const std::vector<Rank>& members, Outcome& outcome);
  // By position in `members`, or of all nodes. Throws if the join fails.
  std::vector<Group*> join(std::vector<Rank> members = {});

  // The Sum lives as long as the cluster.
  Sum& start_sum(Rank node, Group& group, std::size_t count, std::uint32_t seed = 0);
  // One that has not been started.
  Sum& prepare_sum(const Group& group, std::size_t count, std::uint32_t seed = 0);
  // For a group of all nodes: whether all get the right sum.
  bool sum_is_right(const std::vector<Group*>& groups, std::size_t count);

  void progress(std::size_t rounds = 1);
  void await(const Outcome& outcome);

 private:
  class Wire;

  void on_joined(void* context, const Error* failure) noexcept override {
    on_finished(context, failure);
  }
  void on_finished(void* context, const Error* failure) noexcept override;

  std::mt19937_64 random_;
  std::deque<Sum> sums_;
  std::vector<Wire*> wires_;  // Null once the engine has gone.
  std::deque<Node> nodes_;
};

}  // namespace sharp::test
