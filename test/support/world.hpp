#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_tagged.h>

#include <cstddef>
#include <deque>
#include <string>
#include <vector>

#include "client/client.hpp"
#include "support/process_state.hpp"
#include "support/providers.hpp"
#include "support/reference.hpp"

// Drives the provider as an application does: loaded by libfabric, through the public API.
namespace sharp::test {

// The context of a join, a collective or a transfer, which records how it ended.
struct Call : fi_context2 {
  Call() : fi_context2{} {}

  int completions = 0;
  int error = 0;
  std::string text;
  fi_cq_tagged_entry entry{};
};

struct Membership;
struct Recorder;

// 0, 1, and so on.
std::vector<std::size_t> first_nodes(std::size_t count);

// One endpoint on loopback.
struct Node : client::Client {
  explicit Node(client::ClientOptions options = {});

  // Reads both queues into the Calls that they name.
  void progress() const;
  // Polls until the call has ended, and returns its error.
  int await(const Call& call) const;
  sharp_traffic traffic(const char* lane) const;
  sharp_lane_state lane_state(const char* lane) const;
  void subscribe(Recorder& recorder) const;
  // `members` index `address_of`. Throws if the call is refused.
  Membership start_join(const std::vector<std::size_t>& members, Call& call,
                        const std::string& key = {});
  // For a node in a process of its own. Throws if it fails.
  Membership join_all();

  std::vector<fi_addr_t> address_of;  // By node.
};

struct Membership {
  Node* node;
  client::Open<fid_mc> handle;
  fi_addr_t address;

  ssize_t barrier(Call& call) const { return fi_barrier(node->ep.get(), address, &call); }
  ssize_t allreduce(const void* input, void* result, std::size_t count, DataType type, ReduceOp op,
                    Call& call) const;
  std::string algorithm_for(fi_collective_op collective, std::size_t bytes) const;
};

using Team = std::vector<Membership>;  // By rank.

struct WorldOptions {
  Variables settings{};
  std::vector<int> hosts{};  // By node. Empty for one host.
  client::ClientOptions client{};
  std::vector<Variables> by_node{};  // Further settings.
};

// Several nodes in one thread. Each inserts the others into its AV in a different order.
class World {
 public:
  explicit World(std::size_t size, const WorldOptions& options = {});

  Node& operator[](std::size_t node) { return nodes_[node]; }

  Membership start_join(std::size_t node, const std::vector<std::size_t>& members, Call& call,
                        const std::string& key = {});
  // Of all nodes if `members` is empty. Throws if it fails.
  Team join(std::vector<std::size_t> members = {});

  void progress(std::size_t rounds = 1) const;
  int await(const Call& call) const;
  // Throws if any fails.
  void await_all(const std::vector<Call>& calls) const;

  // Each rank's result. The buffers lie `skew` bytes off alignment, between guard bytes. Throws if
  // the call fails, or changes the guards or the input.
  std::vector<Data> allreduce(const Team& team, DataType type, ReduceOp op,
                              const std::vector<Data>& inputs, bool in_place = false,
                              std::size_t skew = 0) const;
  // Whether an allreduce of random values gives every rank the reference's result.
  bool reduces_correctly(const Team& team, std::size_t count, DataType type = DataType::uint32,
                         ReduceOp op = ReduceOp::sum, bool in_place = false, std::size_t skew = 0);

 private:
  std::deque<Node> nodes_;
  std::mt19937_64 random_{1};
};

}  // namespace sharp::test
