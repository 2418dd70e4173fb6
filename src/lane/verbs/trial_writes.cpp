#include "lane/verbs/trial_writes.hpp"

#include <algorithm>
#include <chrono>
#include <vector>

#include "lane/verbs/pairing.hpp"
#include "lane/verbs/queue_pair.hpp"

namespace sharp::verbs {
namespace {

// The largest MTU. A switch that lacks jumbo frames would pass a shorter write.
constexpr std::uint32_t kTrialSize = 4096;

// Five tries of 134 ms.
constexpr std::uint8_t kTrialTimeout = 15;
constexpr std::uint8_t kTrialRetries = 4;
// For a device that reports nothing at all.
constexpr std::chrono::seconds kLongestTrial{10};
// On RoCE the kernel blocks for a second on each address that does not answer ARP. After this long,
// ports in different positions are tried only if neither has been connected to any.
constexpr std::chrono::milliseconds kLookupBudget{500};

}  // namespace

template <class Body>
void TrialWrites::unless_void(Body body) {
  try {
    if (!error_) body();
  } catch (const Error& error) {
    error_ = error;
    report_.is_void = 1;
  }
}

TrialWrites::TrialWrites(const Rails& rails, Platform& platform, Reachability& reachability)
    : rails_(&rails), platform_(&platform), reachability_(&reachability) {
  unless_void([&] {
    page_ = allocate_device_pages(kTrialSize);
    from_previous_.ends.page = reinterpret_cast<std::uintptr_t>(page_.get());
    for (std::size_t rail = 0; rail < rails.size(); ++rail) {
      const Rail& on = rails[rail];
      mrs_[rail] = on.register_memory(page_.get(), kTrialSize,
                                      IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
      cqs_[rail] =
          own(on.verbs(), on.verbs().create_cq(on.port().device.get(), kMaxRails), "ibv_create_cq");
      from_previous_.ends.rkeys[rail] = mrs_[rail]->rkey;
      report_.ports[rail] = address_of(on);
    }
  });
}

Bytes TrialWrites::offer(Bytes description) {
  const auto next = load<HalfAddress>(description.data());
  unless_void([&] {
    for (std::size_t rail = 0; rail < rails_->size(); ++rail) {
      for (std::size_t other = 0; other < kMaxRails; ++other) {
        if (are_compatible(report_.ports[rail], next[other])) create(to_next_, rail, other);
      }
    }
  });
  return bytes_of(to_next_.ends);
}

Bytes TrialWrites::answer(Bytes offer) {
  const auto previous = load<Ends>(offer.data());
  unless_void([&] {
    for (std::size_t rail = 0; rail < rails_->size(); ++rail) {
      for (std::size_t other = 0; other < kMaxRails; ++other) {
        if (previous.pairs[other][rail].number != 0) create(from_previous_, rail, other);
      }
    }
    connect(from_previous_, previous);
  });
  if (error_) from_previous_.ends = {};
  return bytes_of(from_previous_.ends);
}

void TrialWrites::start(Bytes answer) {
  const auto next = load<Ends>(answer.data());
  unless_void([&] {
    connect(to_next_, next);
    for (std::size_t rail = 0; rail < rails_->size(); ++rail) {
      for (std::size_t other = 0; other < kMaxRails; ++other) {
        if (to_next_.ends.pairs[rail][other].number != 0) write(rail, other, next);
      }
    }
  });
  deadline_ = platform_->now() + kLongestTrial;
}

void TrialWrites::create(Side& side, std::size_t rail, std::size_t other) {
  const Rail& on = (*rails_)[rail];
  ibv_qp_init_attr attr{};
  attr.send_cq = attr.recv_cq = cqs_[rail].get();
  attr.qp_type = IBV_QPT_RC;
  attr.cap.max_send_wr = attr.cap.max_recv_wr = attr.cap.max_send_sge = attr.cap.max_recv_sge = 1;
  side.qps[rail][other] = own(on.verbs(), on.verbs().create_qp(on.pd(), attr), "ibv_create_qp");
  side.ends.pairs[rail][other] = report_.ports[rail];
  initialize(on, side.qps[rail][other].get(), *platform_, side.ends.pairs[rail][other]);
}

// Leaves a number in `side.ends` for just the pairs that it has connected.
void TrialWrites::connect(Side& side, const Ends& peer) {
  const Time budget_ends = platform_->now() + kLookupBudget;
  RailSet own_connected = 0;
  RailSet others_connected = 0;
  const auto try_pair = [&](std::size_t rail, std::size_t other, bool same_position) {
    QueuePairAddress& ours = side.ends.pairs[rail][other];
    const QueuePairAddress& theirs = peer.pairs[other][rail];
    if (ours.number == 0 || (ours.position == theirs.position) != same_position) return;
    const bool is_spare = has_rail(own_connected, rail) || has_rail(others_connected, other);
    if (theirs.number == 0 || (!same_position && is_spare && platform_->now() > budget_ends)) {
      ours.number = 0;
      return;
    }
    PathOptions path = (*rails_)[rail].port().path;
    path.timeout = kTrialTimeout;
    path.retries = kTrialRetries;
    try {
      connect_to((*rails_)[rail], side.qps[rail][other].get(), ours, theirs, path);
      add_rail(own_connected, rail);
      add_rail(others_connected, other);
    } catch (const Error& error) {  // Drivers differ in the error for an address that is no good.
      platform_->inform(fmt::format("a trial connection has failed: {}", error.what()));
      ours.number = 0;
    }
  };
  for (const bool same_position : {true, false}) {
    for (std::size_t rail = 0; rail < rails_->size(); ++rail) {
      for (std::size_t other = 0; other < kMaxRails; ++other) try_pair(rail, other, same_position);
    }
  }
}

void TrialWrites::write(std::size_t rail, std::size_t other, const Ends& peer) {
  ibv_sge memory{reinterpret_cast<std::uintptr_t>(page_.get()), kTrialSize, mrs_[rail]->lkey};
  ibv_send_wr request{};
  request.wr_id = other;
  request.opcode = IBV_WR_RDMA_WRITE;
  request.send_flags = IBV_SEND_SIGNALED;
  request.sg_list = &memory;
  request.num_sge = 1;
  request.wr.rdma.remote_addr = peer.page;
  request.wr.rdma.rkey = peer.rkeys[other];
  check((*rails_)[rail].verbs().post_send(to_next_.qps[rail][other].get(), request),
        "ibv_post_send");
  ++pending_;
}

// The clock is read first, so that a process which was stopped still sees what has completed.
bool TrialWrites::has_ended() {
  const bool is_overdue = platform_->now() > deadline_;
  unless_void([&] {
    for (std::size_t rail = 0; rail < rails_->size(); ++rail) {
      std::array<ibv_wc, kMaxRails> done{};
      const int count = (*rails_)[rail].verbs().poll_cq(cqs_[rail].get(), kMaxRails, done.data());
      if (count < 0) throw Error(Status::io_error, "cannot read a completion queue");
      for (const ibv_wc& completion : std::span(done).first(static_cast<std::size_t>(count))) {
        --pending_;
        if (completion.status == IBV_WC_SUCCESS) add_rail(report_.reached[rail], completion.wr_id);
      }
    }
  });
  return pending_ == 0 || error_ || is_overdue;
}

void TrialWrites::conclude(std::span<const Member> ring, std::size_t own) {
  if (error_) throw Error(*error_);
  std::vector<TrialResult> results;
  results.reserve(ring.size());
  for (const Member& member : ring) {
    const auto report = load<Report>(member.report.data());
    if (report.is_void != 0) return;  // That member votes against the lane, and says why.
    results.push_back({member.host, report.ports, report.reached});
  }
  reachability_->learn(ring, results, own);
}

}  // namespace sharp::verbs
