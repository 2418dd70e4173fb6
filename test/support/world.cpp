#include "support/world.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <stdexcept>

#include "support/deadline.hpp"
#include "support/recorder.hpp"

namespace sharp::test {
namespace {

using client::check;

client::ClientOptions on_loopback(client::ClientOptions options) {
  options.node = "127.0.0.1";
  options.cq_format = FI_CQ_FORMAT_TAGGED;
  return options;
}

// The standard library compares vectors of std::byte one element at a time.
bool same_bytes(const Data& a, const Data& b) {
  return a.size() == b.size() && (a.empty() || std::memcmp(a.data(), b.data(), a.size()) == 0);
}

Call& finish(void* context, int error = 0, const char* text = "") {
  auto& call = *static_cast<Call*>(context);
  ++call.completions;
  call.error = error;
  call.text = text;
  return call;
}

}  // namespace

std::vector<std::size_t> first_nodes(std::size_t count) {
  std::vector<std::size_t> nodes(count);
  std::iota(nodes.begin(), nodes.end(), 0);
  return nodes;
}

Node::Node(client::ClientOptions options) : Client(on_loopback(std::move(options))) {}

void Node::progress() const {
  if (!ep) return;
  fi_cq_tagged_entry entry{};
  ssize_t result = 0;
  while ((result = fi_cq_read(cq.get(), &entry, 1)) == 1) finish(entry.op_context).entry = entry;
  if (fi_cq_err_entry error{}; result == -FI_EAVAIL && fi_cq_readerr(cq.get(), &error, 0) == 1) {
    finish(error.op_context, error.err,
           fi_cq_strerror(cq.get(), error.prov_errno, error.err_data, nullptr, 0))
        .entry.flags = error.flags;
  }

  std::uint32_t event = 0;
  fi_eq_entry joined{};
  while ((result = fi_eq_read(eq.get(), &event, &joined, sizeof joined, 0)) > 0 &&
         event == FI_JOIN_COMPLETE) {
    finish(joined.context);
  }
  if (fi_eq_err_entry error{}; result == -FI_EAVAIL && fi_eq_readerr(eq.get(), &error, 0) > 0) {
    finish(error.context, error.err,
           fi_eq_strerror(eq.get(), error.prov_errno, error.err_data, nullptr, 0));
  }
}

int Node::await(const Call& call) const {
  poll_until([&] { progress(); }, [&] { return call.completions > 0; });
  return call.error;
}

sharp_traffic Node::traffic(const char* lane) const {
  sharp_traffic traffic{};
  check(extension()->traffic(ep.get(), lane, &traffic), "traffic");
  return traffic;
}

sharp_lane_state Node::lane_state(const char* lane) const {
  sharp_lane_state state{};
  check(extension()->lane_state(ep.get(), lane, &state), "lane_state");
  return state;
}

void Node::subscribe(Recorder& recorder) const {
  check(extension()->subscribe(ep.get(), Recorder::listen, &recorder), "subscribe");
}

Membership Node::start_join(const std::vector<std::size_t>& members, Call& call,
                            const std::string& key) {
  std::vector<fi_addr_t> addresses(members.size());
  std::ranges::transform(members, addresses.begin(),
                         [&](std::size_t member) { return address_of[member]; });
  auto handle = client::open<fid_mc>("fi_join_collective", [&](auto out) {
    return fi_join_collective(ep.get(), FI_ADDR_NOTAVAIL, make_set(addresses, key).get(), 0, out,
                              &call);
  });
  const fi_addr_t address = fi_mc_addr(handle.get());
  return {this, std::move(handle), address};
}

Membership Node::join_all() {
  Call call;
  Membership member = start_join(first_nodes(address_of.size()), call);
  if (await(call) != 0) throw std::runtime_error(call.text);
  return member;
}

ssize_t Membership::allreduce(const void* input, void* result, std::size_t count, DataType type,
                              ReduceOp op, Call& call) const {
  return fi_allreduce(node->ep.get(), input, count, nullptr, result, nullptr, address,
                      static_cast<fi_datatype>(type), static_cast<fi_op>(op), 0, &call);
}

std::string Membership::algorithm_for(fi_collective_op collective, std::size_t bytes) const {
  sharp_choice choice{};
  check(node->extension()->choice(node->ep.get(), address, collective, bytes, &choice), "choice");
  return choice.algorithm;
}

World::World(std::size_t size, const WorldOptions& options) {
  for (std::size_t node = 0; node < size; ++node) {
    Variables settings = options.settings;
    if (!options.hosts.empty()) {
      settings["FI_SHARP_HOST_ID"] = std::to_string(options.hosts.at(node));
    }
    if (!options.by_node.empty()) settings.merge(Variables(options.by_node.at(node)));
    const ScopedEnvironment environment(settings);
    nodes_.emplace_back(options.client).address_of.resize(size);
  }
  std::vector<std::size_t> order = first_nodes(size);
  for (Node& node : nodes_) {
    for (const std::size_t other : order) {
      node.address_of[other] = node.insert(nodes_[other].name());
    }
    std::ranges::rotate(order, order.end() - 1);
  }
}

Membership World::start_join(std::size_t node, const std::vector<std::size_t>& members, Call& call,
                             const std::string& key) {
  return nodes_[node].start_join(members, call, key);
}

Team World::join(std::vector<std::size_t> members) {
  if (members.empty()) members = first_nodes(nodes_.size());
  std::vector<Call> calls(members.size());
  Team team;
  for (std::size_t rank = 0; rank < members.size(); ++rank) {
    team.push_back(start_join(members[rank], members, calls[rank]));
  }
  await_all(calls);
  return team;
}

void World::progress(std::size_t rounds) const {
  for (std::size_t round = 0; round < rounds; ++round) {
    for (const Node& node : nodes_) node.progress();
  }
}

int World::await(const Call& call) const {
  poll_until([&] { progress(); }, [&] { return call.completions > 0; });
  return call.error;
}

void World::await_all(const std::vector<Call>& calls) const {
  for (const Call& call : calls) await(call);
  for (const Call& call : calls) {
    if (call.error != 0 || call.completions != 1) {
      throw std::runtime_error("a call failed: " + call.text);
    }
  }
}

std::vector<Data> World::allreduce(const Team& team, DataType type, ReduceOp op,
                                   const std::vector<Data>& inputs, bool in_place,
                                   std::size_t skew) const {
  constexpr std::byte kGuard{0x5a};
  const std::size_t size = inputs.front().size();
  const std::size_t start = 64 + skew;
  const auto framed = [&](const Data& data) {
    Data frame(start + size + 64, kGuard);
    if (!data.empty()) std::memcpy(&frame[start], data.data(), data.size());
    return frame;
  };

  std::vector<Data> sources;
  std::vector<Data> results;
  std::vector<Call> calls(team.size());
  for (std::size_t rank = 0; rank < team.size(); ++rank) {
    std::byte* source = &sources.emplace_back(framed(inputs[rank]))[start];
    std::byte* result = &results.emplace_back(framed(in_place ? inputs[rank] : Data()))[start];
    check(team[rank].allreduce(in_place ? result : source, result, size / info(type).size, type, op,
                               calls[rank]),
          "fi_allreduce");
  }
  await_all(calls);

  for (std::size_t rank = 0; rank < team.size(); ++rank) {
    Data result(&results[rank][start], &results[rank][start + size]);
    if (!same_bytes(sources[rank], framed(inputs[rank]))) {
      throw std::runtime_error("the input was changed");
    }
    if (!same_bytes(results[rank], framed(result))) {
      throw std::runtime_error("bytes beside the result were changed");
    }
    results[rank] = std::move(result);
  }
  return results;
}

bool World::reduces_correctly(const Team& team, std::size_t count, DataType type, ReduceOp op,
                              bool in_place, std::size_t skew) {
  std::vector<Data> inputs(team.size());
  std::ranges::generate(inputs, [&] { return exact_values(type, count, random_); });
  const std::vector<Data> results = allreduce(team, type, op, inputs, in_place, skew);
  const Data expected = reference_reduce(type, op, inputs);
  return std::ranges::all_of(results, [&](const Data& each) { return same_bytes(each, expected); });
}

}  // namespace sharp::test
