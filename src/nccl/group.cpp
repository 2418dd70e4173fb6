#include "nccl/group.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

#include "nccl/set_up.hpp"

namespace sharp::nccl {
namespace {

// Twice what NCCL asks a plugin to allow.
constexpr std::size_t kMostCollectives = 64;
constexpr Reduction kAsBytes{FI_UINT8, FI_NOOP, 1};
constexpr const char* kShutDown = "the group has ended, since memory was deregistered while in use";

// The other members, up to a number that still fits a line of the log.
std::string describe_peers(const client::Client& client, std::span<void* const> handles) {
  constexpr std::size_t kMostNamed = 8;
  const Address own = Address::of(client);
  std::vector<std::string> peers;
  for (const void* handle : handles) {
    const Address address = Handle::read(handle).address;
    if (address != own && peers.size() < kMostNamed) peers.push_back(address.text(client));
  }
  const std::size_t unnamed = handles.size() - 1 - peers.size();
  if (unnamed > 0) peers.push_back(fmt::format("and {} more", unnamed));
  return fmt::format("its CollNet peers {}", fmt::join(peers, ", "));
}

// The offset and size of the part of a window that lies in a rank's section.
std::pair<std::size_t, std::size_t> share_of(std::size_t rank, Window window) {
  const auto place = [&](std::size_t section) {
    return std::clamp(section * window.section_size, window.offset, window.offset + window.size) -
           window.offset;
  };
  return {place(rank), place(rank + 1) - place(rank)};
}

void gather_pieces(const Pieces& pieces, std::vector<std::byte>& into) {
  into.clear();
  for (const MutableBytes piece : pieces) into.insert(into.end(), piece.begin(), piece.end());
}

void scatter_pieces(Bytes from, const Pieces& pieces) {
  for (const MutableBytes piece : pieces) {
    copy_bytes(piece.data(), from.first(piece.size()));
    from = from.subspan(piece.size());
  }
}

}  // namespace

std::optional<Reduction> Reduction::of(DataType type, ReduceOp op) {
  // The narrow floats have names only in the headers of libfabric 2.
  constexpr auto kNarrow = [](int place) { return static_cast<fi_datatype>(FI_UINT128 + place); };
  const std::array<std::pair<fi_datatype, std::size_t>, 12> types{{{FI_INT8, 1},
                                                                   {FI_UINT8, 1},
                                                                   {FI_INT32, 4},
                                                                   {FI_UINT32, 4},
                                                                   {FI_INT64, 8},
                                                                   {FI_UINT64, 8},
                                                                   {kNarrow(1), 2},
                                                                   {FI_FLOAT, 4},
                                                                   {FI_DOUBLE, 8},
                                                                   {kNarrow(2), 2},
                                                                   {kNarrow(3), 1},
                                                                   {kNarrow(4), 1}}};
  constexpr std::array kOps{FI_SUM, FI_PROD, FI_MAX, FI_MIN};
  const auto type_index = static_cast<std::size_t>(type);
  const auto op_index = static_cast<std::size_t>(op);
  if (type_index >= types.size() || op_index >= kOps.size()) return std::nullopt;
  return Reduction{types[type_index].first, kOps[op_index], types[type_index].second};
}

Group::Group(std::shared_ptr<Member> member, std::span<void* const> handles, std::size_t rank)
    : member_(std::move(member)), ep_(member_->client.ep.get()), rank_(rank) {
  const std::scoped_lock lock(member_->mutex);
  const client::Name own = member_->client.name();
  std::vector<client::Name> names;
  for (const void* handle : handles) {
    const Address address = Handle::read(handle).address;
    require(address.size == own.size(), "a rank has another kind of address");
    names.push_back(address.name());
  }
  require(std::ranges::count(names, own) > 0,
          "the listener's own handle is not among those of the group");
  try {
    join(names);
    if (const auto ordered = sort_by_rank(names); ordered != names) join(ordered);
  } catch (const std::exception& cause) {
    throw_not_connected(member_->client, describe_peers(member_->client, handles), cause);
  }
}

void Group::join(std::span<const client::Name> names) {
  std::optional<client::Group> joined = member_->client.join(names, group_set_up_limit(), [] {});
  if (!joined) throw_timed_out(group_set_up_limit());
  group_ = std::move(*joined);
}

// NCCL lists the handles in the order of its own ranks, but numbers the sections of a buffer by
// node. So the members gather the ranks that NCCL gave them, and join again if the order differs.
std::vector<client::Name> Group::sort_by_rank(std::span<const client::Name> names) {
  std::vector<std::uint64_t>& ranks = member_->ranks;
  ranks.assign(names.size(), rank_);
  client::Completion& gathered = member_->ranks_gathered;
  client::check(fi_allgather(ep_, ranks.data(), 1, nullptr, ranks.data(), nullptr, group_.address(),
                             FI_UINT64, 0, gathered.context()),
                "fi_allgather");
  if (!client::wait(gathered, [&] { poll(); }, client::Deadline(group_set_up_limit()))) {
    throw_timed_out(group_set_up_limit());
  }
  gathered.throw_if_failed();

  std::vector<client::Name> ordered(ranks.size());
  for (std::size_t place = 0; place < ranks.size(); ++place) {
    require(ranks[place] < ranks.size() && ordered[ranks[place]].empty(),
            "two members of a group have the same rank");
    ordered[ranks[place]] = names[place];
  }
  return ordered;
}

// Closing the group cancels the collectives in flight, but each may use its buffers until its
// completion arrives. If a peer has stopped it never does, and the endpoint is then never polled or
// closed again.
void Group::shut_down() noexcept {
  if (!group_.handle) return;
  group_.handle.reset();
  client::Deadline deadline(std::chrono::seconds(5));
  collectives_->for_each([&](const Collective& collective) {
    if (is_stuck_ || collective.is_done()) return;
    is_stuck_ = !client::wait(collective.last_step(), [&] { poll(); }, deadline);
  });
}

Group::~Group() {
  const std::scoped_lock lock(member_->mutex);
  shut_down();
  if (!is_stuck_) return;
  std::ignore = collectives_.release();
  member_->self = member_;
}

void* Group::register_memory(MutableBytes memory) {
  const std::scoped_lock lock(member_->mutex);
  return member_->client.register_memory(memory, FI_SEND | FI_RECV, ++last_key_).release();
}

void Group::deregister_memory(void* region) {
  const std::scoped_lock lock(member_->mutex);
  if (region == nullptr) return;
  bool is_in_use = false;
  collectives_->for_each([&](const Collective& collective) {
    is_in_use |= !collective.is_done() && std::ranges::count(collective.regions, region) > 0;
  });
  if (is_in_use) shut_down();
  if (!is_stuck_) client::check(fi_close(&static_cast<fid_mr*>(region)->fid), "fi_close");
}

void Group::check(Window window, const Pieces& pieces, std::size_t element_size) const {
  std::size_t given = 0;
  for (const MutableBytes piece : pieces) given += piece.size();
  require(given == window.size, "the pieces of a window do not add up to it");
  const std::size_t total = window.section_size * group_.members.size();
  require(window.offset <= total && window.size <= total - window.offset,
          "a window reaches beyond the last rank");
  require((window.section_size | window.offset | window.size) % element_size == 0,
          "a window cuts an element");
}

bool Group::is_whole(Window window) const {
  return window.size == window.section_size * group_.members.size();
}

template <class Steps>
Collective* Group::start(std::size_t size, Regions regions, Steps steps) {
  const std::scoped_lock lock(member_->mutex);
  require(group_.handle != nullptr, kShutDown);
  if (in_flight_ == kMostCollectives) return nullptr;
  Collective& collective = collectives_->take();
  collective.group = this;
  collective.used = 0;
  collective.size = size;
  collective.regions = regions;
  collective.destinations.clear();
  steps(collective);  // If this throws, its earlier steps keep it until the group closes.
  ++in_flight_;
  return &collective;
}

void Group::post(Collective& collective, const char* name, fi_collective_op which,
                 const void* input, void* output, std::size_t count, Reduction reduction,
                 std::size_t root) {
  if (collective.used == collective.steps.size()) collective.steps.emplace_back();
  client::Completion& step = collective.steps[collective.used];
  step.reset();
  const sharp_call call{
      group_.address(), which, reduction.datatype, reduction.op, group_.members[root], input,
      output,           count, step.context()};
  const auto start_call = [&] { return client::start_collective(ep_, call); };
  client::post(name, start_call, [&] { poll(); }, client::NoDeadline());
  ++collective.used;
}

Collective* Group::allreduce(const void* input, void* output, std::size_t count,
                             Reduction reduction, Regions regions) {
  return start(count * reduction.element_size, regions, [&](Collective& collective) {
    post(collective, "fi_allreduce", FI_ALLREDUCE, input, output, count, reduction);
  });
}

// A window that covers part of the buffer takes a broadcast from each rank with a share in it.
Collective* Group::allgather(const void* input, Pieces outputs, Window window, Regions regions) {
  check(window, outputs, 1);
  return start(window.size, regions, [&](Collective& collective) {
    if (outputs.size() != 1) collective.staged.resize(window.size);
    std::byte* all = outputs.size() == 1 ? outputs.front().data() : collective.staged.data();
    if (outputs.size() != 1) collective.destinations = std::move(outputs);
    const auto [own_offset, own_size] = share_of(rank_, window);
    if (own_size > 0) std::memmove(all + own_offset, input, own_size);

    if (is_whole(window)) {
      return post(collective, "fi_allgather", FI_ALLGATHER, all, all, own_size, kAsBytes);
    }
    for (std::size_t rank = 0; rank < group_.members.size(); ++rank) {
      const auto [offset, size] = share_of(rank, window);
      if (size == 0) continue;
      post(collective, "fi_broadcast", FI_BROADCAST, all + offset, all + offset, size, kAsBytes,
           rank);
    }
  });
}

// A window that covers part of the buffer takes a reduction to each rank with a share in it.
Collective* Group::reduce_scatter(const Pieces& inputs, void* output, Window window,
                                  Reduction reduction, Regions regions) {
  check(window, inputs, reduction.element_size);
  return start(window.size, regions, [&](Collective& collective) {
    if (inputs.size() != 1) gather_pieces(inputs, collective.staged);
    const std::byte* all = inputs.size() == 1 ? inputs.front().data() : collective.staged.data();

    if (is_whole(window)) {
      return post(collective, "fi_reduce_scatter", FI_REDUCE_SCATTER, all, output,
                  window.section_size / reduction.element_size, reduction);
    }
    for (std::size_t rank = 0; rank < group_.members.size(); ++rank) {
      const auto [offset, size] = share_of(rank, window);
      if (size == 0) continue;
      post(collective, "fi_reduce", FI_REDUCE, all + offset, rank == rank_ ? output : nullptr,
           size / reduction.element_size, reduction, rank);
    }
  });
}

std::optional<std::size_t> Group::test(Collective& collective) {
  const std::scoped_lock lock(member_->mutex);
  require(group_.handle != nullptr, kShutDown);
  while (!collective.is_done()) {
    if (!poll()) return std::nullopt;
  }
  if (collective.used > 0) collective.last_step().throw_if_failed();
  scatter_pieces(collective.staged, collective.destinations);
  --in_flight_;
  collectives_->give_back(collective);
  return collective.size;
}

}  // namespace sharp::nccl
