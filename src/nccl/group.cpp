#include "nccl/group.hpp"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

namespace sharp::nccl {
namespace {

// Twice what NCCL asks a plugin to allow.
constexpr std::size_t kMostCollectives = 64;
constexpr const char* kShutDown = "the group has ended, since memory was deregistered while in use";

void await_set_up(const client::Completion& completion, auto poll) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  for (; !completion.is_done(); poll()) {
    if (std::chrono::steady_clock::now() < deadline) continue;
    throw Failure(Result::remote_error,
                  "the ranks did not reach each other in 2 minutes; check FI_SHARP_IFACE");
  }
  if (completion.error() != 0) throw failure_of(completion);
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
  const client::Client& client = member_->client;
  const client::Name own = client.name();
  bool is_listed = false;
  for (const void* handle : handles) {
    const Address address = Handle::read(handle).address;
    require(address.size == own.size(), "a rank has another kind of address");
    addresses_.push_back(client.insert(address.name()));
    is_listed = is_listed || address.name() == own;
  }
  require(is_listed, "the listener's own handle is not among those of the group");
  join();
  put_in_order();
}

// NCCL has just exchanged the handles, so a rank that takes long cannot be reached.
void Group::join() {
  client::Completion joined;
  handle_ = member_->client.start_join(addresses_, joined.context());
  await_set_up(joined, [&] { client::deliver_event(*member_->client.eq); });
}

// NCCL lists the handles by its own ranks, and numbers the sections by node.
void Group::put_in_order() {
  std::vector<std::uint64_t>& ranks = member_->ranks;
  ranks.assign(addresses_.size(), rank_);
  client::Completion& gathered = member_->ranks_gathered;
  client::check(fi_allgather(ep_, ranks.data(), 1, nullptr, ranks.data(), nullptr,
                             fi_mc_addr(handle_.get()), FI_UINT64, 0, gathered.context()),
                "fi_allgather");
  await_set_up(gathered, [&] { client::deliver_completion(*member_->client.cq); });

  std::vector<fi_addr_t> ordered(ranks.size(), FI_ADDR_NOTAVAIL);
  for (std::size_t place = 0; place < ranks.size(); ++place) {
    require(ranks[place] < ranks.size() && ordered[ranks[place]] == FI_ADDR_NOTAVAIL,
            "two members of a group have the same rank");
    ordered[ranks[place]] = addresses_[place];
  }
  if (std::exchange(addresses_, ordered) != ordered) join();
}

// Closing cancels what is in flight, which may use its buffers until its completion comes. If a
// peer has stopped, that may be never; the endpoint is then left alone for good.
void Group::shut_down() noexcept {
  if (!handle_) return;
  handle_.reset();
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  collectives_->for_each([&](const Collective& collective) {
    while (!collective.is_done() && !is_stuck_) {
      client::deliver_completion(*member_->client.cq);
      is_stuck_ = std::chrono::steady_clock::now() > deadline;
    }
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
  fid_mr* region = nullptr;
  client::check(fi_mr_reg(member_->client.domain.get(), memory.data(), memory.size(),
                          FI_SEND | FI_RECV, 0, ++last_key_, 0, &region, nullptr),
                "fi_mr_reg");
  return region;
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
  const std::size_t total = window.section_size * addresses_.size();
  require(window.offset <= total && window.size <= total - window.offset,
          "a window reaches beyond the last rank");
  require((window.section_size | window.offset | window.size) % element_size == 0,
          "a window cuts an element");
}

bool Group::is_whole(Window window) const {
  return window.size == window.section_size * addresses_.size();
}

Group::Share Group::share_of(std::size_t rank, Window window) {
  const auto place = [&](std::size_t section) {
    return std::clamp(section * window.section_size, window.offset, window.offset + window.size) -
           window.offset;
  };
  return {place(rank), place(rank + 1) - place(rank)};
}

template <class Steps>
Collective* Group::start(std::size_t size, Regions regions, Steps steps) {
  const std::scoped_lock lock(member_->mutex);
  require(handle_ != nullptr, kShutDown);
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

template <class Call>
void Group::post(Collective& collective, const char* name, Call call) {
  if (collective.used == collective.steps.size()) collective.steps.emplace_back();
  client::Completion& step = collective.steps[collective.used];
  step.reset();
  ssize_t result = 0;
  while ((result = call(fi_mc_addr(handle_.get()), step.context())) == -FI_EAGAIN) {
    client::deliver_completion(*member_->client.cq);
  }
  client::check(result, name);
  ++collective.used;
}

Collective* Group::allreduce(const void* input, void* output, std::size_t count,
                             Reduction reduction, Regions regions) {
  return start(count * reduction.element_size, regions, [&](Collective& collective) {
    post(collective, "fi_allreduce", [&](fi_addr_t group, void* context) {
      return fi_allreduce(ep_, input, count, nullptr, output, nullptr, group, reduction.datatype,
                          reduction.op, 0, context);
    });
  });
}

// Part of the whole is a broadcast from each rank that has a share in it.
Collective* Group::allgather(const void* input, Pieces outputs, Window window, Regions regions) {
  check(window, outputs, 1);
  return start(window.size, regions, [&](Collective& collective) {
    if (outputs.size() != 1) collective.staged.resize(window.size);
    std::byte* all = outputs.size() == 1 ? outputs.front().data() : collective.staged.data();
    if (outputs.size() != 1) collective.destinations = std::move(outputs);
    const Share own = share_of(rank_, window);
    if (own.size > 0) std::memmove(all + own.offset, input, own.size);

    if (is_whole(window)) {
      return post(collective, "fi_allgather", [&](fi_addr_t group, void* context) {
        return fi_allgather(ep_, all, own.size, nullptr, all, nullptr, group, FI_UINT8, 0, context);
      });
    }
    for (std::size_t rank = 0; rank < addresses_.size(); ++rank) {
      const Share share = share_of(rank, window);
      if (share.size == 0) continue;
      post(collective, "fi_broadcast", [&](fi_addr_t group, void* context) {
        return fi_broadcast(ep_, all + share.offset, share.size, nullptr, group, addresses_[rank],
                            FI_UINT8, 0, context);
      });
    }
  });
}

// Part of the whole is a reduction to each rank that has a share in it.
Collective* Group::reduce_scatter(const Pieces& inputs, void* output, Window window,
                                  Reduction reduction, Regions regions) {
  check(window, inputs, reduction.element_size);
  return start(window.size, regions, [&](Collective& collective) {
    if (inputs.size() != 1) gather_pieces(inputs, collective.staged);
    const std::byte* all = inputs.size() == 1 ? inputs.front().data() : collective.staged.data();

    if (is_whole(window)) {
      return post(collective, "fi_reduce_scatter", [&](fi_addr_t group, void* context) {
        return fi_reduce_scatter(ep_, all, window.section_size / reduction.element_size, nullptr,
                                 output, nullptr, group, reduction.datatype, reduction.op, 0,
                                 context);
      });
    }
    for (std::size_t rank = 0; rank < addresses_.size(); ++rank) {
      const Share share = share_of(rank, window);
      if (share.size == 0) continue;
      post(collective, "fi_reduce", [&](fi_addr_t group, void* context) {
        return fi_reduce(ep_, all + share.offset, share.size / reduction.element_size, nullptr,
                         rank == rank_ ? output : nullptr, nullptr, group, addresses_[rank],
                         reduction.datatype, reduction.op, 0, context);
      });
    }
  });
}

std::optional<std::size_t> Group::test(Collective& collective) {
  const std::scoped_lock lock(member_->mutex);
  require(handle_ != nullptr, kShutDown);
  while (!collective.is_done()) {
    if (!client::deliver_completion(*member_->client.cq)) return std::nullopt;
  }
  if (collective.used > 0 && collective.last_step().error() != 0) {
    throw failure_of(collective.last_step());
  }
  scatter_pieces(collective.staged, collective.destinations);
  --in_flight_;
  collectives_->give_back(collective);
  return collective.size;
}

}  // namespace sharp::nccl
