#pragma once

#include <rdma/fi_endpoint.h>
#include <sharp/ext.h>

#include <deque>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "engine/engine.hpp"
#include "lane/costs.hpp"
#include "sim/daemons.hpp"
#include "sim/network.hpp"
#include "tools/bench/exercise.hpp"

namespace sharp::sim {

// A join or a collective, and how it has ended.
struct Work {
  bool succeeded() const { return done && status == Status::ok && text.empty(); }

  Rank node = 0;
  bool done = false;
  Status status = Status::ok;
  std::string text{};  // The error, or what is wrong with the result.
  Time ended{};
  Group* group = nullptr;
  bool is_short = false;  // It takes the fast path.
  // Freed as the work ends, so that AddressSanitizer sees any later use.
  std::unique_ptr<tools::Exercise> exercise{};
  std::vector<std::byte> buffers{};
};

using Works = std::vector<Work*>;

// Real engines, with their real plans, on a Network.
class Simulation : NonMovable {
 public:
  using Prepare = std::function<void(Rank, Settings&)>;

  explicit Simulation(const NetworkOptions& options, const Prepare& prepare = {});
  ~Simulation();

  Rank size() const { return static_cast<Rank>(nodes_.size()); }
  std::vector<Rank> everybody() const;
  Network& network() { return network_; }
  Daemons& daemons() { return daemons_; }
  Engine& engine(Rank node);
  const std::vector<std::string>& warnings(Rank node) const;

  // The Works last as long as the simulation. One that is refused ends at once.
  Work& start_join(Rank node, const std::vector<Rank>& members, const std::string& key = {});
  // A collective whose result is checked.
  Work& start(const Work& join, const tools::Exercise::Terms& terms);
  // One whose result is not.
  Work& start(const Work& join, const Arguments& call);
  // As sharp_ops_ep.prepare_collective, post and release would.
  Work& start(const Work& join, const sharp_collective& call, bool in_place, const void* input,
              void* output);
  Work& start_in_place(const Work& join, const Arguments& call, void* buffer);

  // By position in `members`, or of all nodes. Throws if the join fails.
  Works join(std::vector<Rank> members = {});
  template <class Call>
  Works start_all(const Works& joins, const Call& call) {
    Works works;
    for (const Work* join : joins) works.push_back(&start(*join, call));
    return works;
  }

  // Returns whether those of the living nodes have all ended within `limit`.
  bool finish(const Works& works, Duration limit = std::chrono::seconds(60));
  void run_for(Duration time);

  void kill(Rank node);
  // As fi_close does.
  void close_endpoint(Rank node);
  void set_stopped(Rank node, bool stopped);
  // From now on, a node stops polling the moment that its last work ends, until it has more.
  void poll_only_for_work() { polls_when_idle_ = false; }
  // For a test that has called its engine.
  void wake(Rank node) { wake_at(node, network_.now()); }

 private:
  class Node;

  Work& add_work(Rank node);
  template <class Call>
  void call_engine(Work& work, Call call);
  void wake_at(Rank node, Time time);
  void run(Rank node);

  bool is_hollow_;
  std::vector<std::byte> shared_buffer_;  // If it is.
  bool polls_when_idle_ = true;
  Network network_;
  Daemons daemons_{network_};
  std::deque<Work> works_;
  std::vector<std::unique_ptr<Node>> nodes_;
};

}  // namespace sharp::sim
