#include "sim/simulation.hpp"

#include <algorithm>
#include <numeric>
#include <stdexcept>

#include "plan/cost.hpp"
#include "prov/coll/collective_table.hpp"
#include "support/scarcity.hpp"

namespace sharp::sim {
namespace {

// How often a node that has no news polls.
constexpr std::chrono::milliseconds kIdlePoll{20};

// A kernel has no context, so the time that the hollow one should take is left here.
std::uint64_t& reduced_bytes() {
  static std::uint64_t bytes = 0;
  return bytes;
}

void hollow_kernel(std::byte* /*out*/, std::span<const std::byte* const> in, std::size_t count,
                   std::byte* /*twin*/) {
  reduced_bytes() += in.size() * count * sizeof(float);
}

void submit(Engine& engine, Group& group, const Arguments& call, Kernel kernel, const void* input,
            void* output, Work& work) {
  PreparedCollective prepared(call, kernel, group.rank(), group.plans().shape().size());
  group.choose_plan(prepared, input == output);
  work.is_short = prepared.is_short;
  engine.submit(group, prepared.bind(input, output).value(), &work, true);
}

}  // namespace

// It is also as much of an endpoint as an Exercise needs.
class Simulation::Node final : public Platform, public Listener, public fid_ep {
 public:
  Node(Network& network, Daemons& daemons, Rank rank, const Prepare& prepare)
      : fid_ep{}, network_(&network), rank_(rank) {
    collective = prov::table_instance<prov::CollectiveTable<submit>::make>();
    Settings settings;
    settings.lanes = {LaneKind::shm, LaneKind::peer};
    settings.host_id = std::to_string(network[rank].host);
    if (const std::uint64_t port_ps = network.options().remote.host_byte_ps; port_ps > 0) {
      settings.link.endpoint_megabits = static_cast<std::uint32_t>(kByteMegabitPs / port_ps);
      settings.link.host_megabits = settings.link.endpoint_megabits;
    }
    settings.aggregation.aggregators = daemons.addresses();
    if (prepare) prepare(rank, settings);
    engine = std::make_unique<Engine>(
        *this, settings,
        open_lanes(*this, settings, stable_, tracer_, network.make_lane(rank, LaneKind::peer),
                   network.make_lane(rank, LaneKind::shm)),
        network.make_liveness(rank), *this, daemons.make_connector(rank));
  }
  ~Node() override { engine.reset(); }

  Time now() override {
    network_->charge(rank_, std::exchange(reduced_bytes(), 0) * operand_byte_ps(network_->hosts()));
    return network_->now(rank_);
  }
  std::uint64_t random() override { return network_->random(UINT64_MAX); }
  std::uint64_t clock_identity() override { return 1; }
  bool has_steady_cycles() override { return false; }
  void inform(std::string_view /*text*/) override {}
  void warn(std::string_view text) override {
    const test::ScarcityScope plenty(false);
    warnings.emplace_back(text);
  }

  void on_joined(void* context, const Error* failure) override { on_finished(context, failure); }
  void on_finished(void* context, const Error* failure) override {
    const test::ScarcityScope plenty(false);
    Work& work = *static_cast<Work*>(context);
    if (std::exchange(work.done, true)) work.text += "it has ended twice";
    work.ended = now();
    if (failure != nullptr) {
      work.status = failure->status();
      work.text += failure->what();
    } else if (work.exercise) {
      work.text += work.exercise->find_error().value_or("");
    }
    work.exercise.reset();
    work.buffers = std::vector<std::byte>();
  }

  SharedPool<Parts> parts;
  std::unique_ptr<Engine> engine;
  std::vector<std::string> warnings;
  bool is_stopped = false;
  Time wakes_at = Time::max();

 private:
  static ssize_t submit(fid_ep* ep, const prov::CollectiveCall& call) noexcept {
    Group& group = *static_cast<Work*>(call.context)->group;
    const auto root = static_cast<Rank>(has_root(call.collective) ? call.root : 0);
    return prov::guarded([&]() -> ssize_t {
      PreparedCollective prepared =
          prov::check_call(call, group.rank(), group.plans().shape().size(), root);
      group.choose_plan(prepared, call.input == call.output);
      static_cast<Work*>(call.context)->is_short = prepared.is_short;
      const Request request = prov::bind_buffers(prepared, call.input, call.output);
      return static_cast<Node*>(ep)->engine->submit(group, request, call.context, true) ? 0 : -1;
    });
  }

  Network* network_;
  Rank rank_;
  StableMemory stable_;
  Tracer tracer_{*this};
};

Simulation::Simulation(const NetworkOptions& options, const Prepare& prepare)
    : is_hollow_(options.is_hollow),
      network_(options, [this](Rank node, Time time) { wake_at(node, time); }) {
  for (Rank rank = 0; rank < options.hosts.size(); ++rank) {
    nodes_.push_back(std::make_unique<Node>(network_, daemons_, rank, prepare));
    wake(rank);
  }
}

Simulation::~Simulation() {
  for (Rank node = 0; node < size(); ++node) network_[node].is_gone = true;
}

std::vector<Rank> Simulation::everybody() const {
  std::vector<Rank> all(size());
  std::iota(all.begin(), all.end(), 0);
  return all;
}

Engine& Simulation::engine(Rank node) {
  return *nodes_[node]->engine;
}

const std::vector<std::string>& Simulation::warnings(Rank node) const {
  return nodes_[node]->warnings;
}

Work& Simulation::add_work(Rank node) {
  wake(node);
  return works_.emplace_back(Work{.node = node});
}

template <class Call>
void Simulation::call_engine(Work& work, Call call) {
  Node& node = *nodes_[work.node];
  try {
    const test::ScarcityScope scarce(true);
    call(node);
  } catch (const std::bad_alloc&) {
    const Error refusal(Status::no_memory, "the call was refused");
    node.on_finished(&work, &refusal);
  }
}

Work& Simulation::start_join(Rank node, const std::vector<Rank>& members, const std::string& key) {
  std::vector<MemberAddress> addresses;
  addresses.reserve(members.size());
  for (const Rank member : members) addresses.push_back({member, member});
  const auto rank = static_cast<Rank>(std::ranges::find(members, node) - members.begin());
  Work& work = add_work(node);
  call_engine(work, [&](Node& self) {
    work.group = &self.engine->join(addresses, rank, std::as_bytes(std::span(key)), &work);
  });
  return work;
}

Works Simulation::join(std::vector<Rank> members) {
  if (members.empty()) members = everybody();
  Works joins;
  for (const Rank node : members) joins.push_back(&start_join(node, members));
  finish(joins);
  for (const Work* join : joins) {
    if (!join->succeeded()) throw std::runtime_error("the join has failed or hangs: " + join->text);
  }
  return joins;
}

Work& Simulation::start(const Work& join, const tools::Exercise::Terms& terms) {
  Work& work = add_work(join.node);
  work.group = join.group;
  work.exercise = std::make_unique<tools::Exercise>(terms, join.group->rank());
  work.exercise->fill(static_cast<std::uint32_t>(terms.count));
  call_engine(work, [&](Node& self) {
    if (work.exercise->post(&self, 0, terms.root, &work) != 0) throw std::bad_alloc();
  });
  return work;
}

Work& Simulation::start(const Work& join, const Arguments& call) {
  Work& work = add_work(join.node);
  const Sections sections = sections_of(call.collective, join.group->plans().shape().size(), true);
  std::vector<std::byte>& memory = is_hollow_ ? shared_buffer_ : work.buffers;
  const std::size_t input_size = sections.input * call.bytes();
  memory.resize(std::max(memory.size(), input_size + std::max(sections.output, 1U) * call.bytes()));
  const bool is_one_buffer = call.collective == Collective::broadcast;
  call_engine(work, [&](Node& self) {
    submit(*self.engine, *join.group, call,
           is_hollow_ ? hollow_kernel : kernels().find(call.type, call.op), memory.data(),
           memory.data() + (is_one_buffer ? 0 : input_size), work);
  });
  return work;
}

Work& Simulation::start(const Work& join, const sharp_collective& call, bool in_place,
                        const void* input, void* output) {
  Work& work = add_work(join.node);
  call_engine(work, [&](Node& self) {
    PreparedCollective prepared =
        prov::check_collective(call, in_place, join.group->plans(), self.parts);
    join.group->choose_plan(prepared, in_place);
    work.is_short = prepared.is_short;
    self.engine->submit(*join.group, prepared.bind(input, output).value(), &work, true);
  });
  return work;
}

Work& Simulation::start_in_place(const Work& join, const Arguments& call, void* buffer) {
  Work& work = add_work(join.node);
  submit(engine(join.node), *join.group, call, kernels().find(call.type, call.op), buffer, buffer,
         work);
  return work;
}

bool Simulation::finish(const Works& works, Duration limit) {
  const Time deadline = network_.now() + limit;
  for (const Work* work : works) {
    while (!work->done && !network_[work->node].is_gone) {
      if (!network_.step(deadline)) return false;
    }
  }
  return true;
}

void Simulation::run_for(Duration time) {
  for (const Time end = network_.now() + time; network_.step(end);) {
  }
}

void Simulation::kill(Rank node) {
  network_[node].is_gone = true;
  daemons_.note_death(node);
}

void Simulation::close_endpoint(Rank node) {
  if (engine(node).announce_closing()) {
    wake(node);
    run_for(std::chrono::milliseconds(100));
  }
  kill(node);
}

void Simulation::set_stopped(Rank node, bool stopped) {
  nodes_[node]->is_stopped = stopped;
  wake(node);
}

void Simulation::wake_at(Rank node, Time time) {
  if (network_[node].is_gone) return;
  time = std::max(time, network_.now(node));
  if (nodes_[node]->wakes_at <= time) return;
  nodes_[node]->wakes_at = time;
  network_.at(time, [this, node, time] {
    if (nodes_[node]->wakes_at != time) return;
    nodes_[node]->wakes_at = Time::max();
    if (!network_[node].is_gone && !nodes_[node]->is_stopped) run(node);
  });
}

// A poll that moves no message may still have begun a chunk, so it takes two to be sure.
void Simulation::run(Rank node) {
  for (int idle = 0; idle < 2;) {
    if (!polls_when_idle_ && !engine(node).has_work()) return;
    const test::ScarcityScope scarce(true);
    idle = engine(node).progress(true) == Activity::moved ? 0 : idle + 1;
  }
  wake_at(node, nodes_[node]->now() + kIdlePoll);
}

}  // namespace sharp::sim
