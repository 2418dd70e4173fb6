#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "engine/proto/control_queue.hpp"
#include "engine/proto/directory.hpp"
#include "engine/proto/flow.hpp"

namespace sharp {

// How this rank reaches one member of a group.
struct Route {
  Link* link = nullptr;      // Null until the group is open.
  GroupId group = kNoGroup;  // The member's own number for this group.
  PeerId peer = 0;
  std::array<Flow, kFlows> flows{};
};

// One flow between this rank and a member, and the link that a message of some size takes.
struct FlowRef {
  Link* link;
  Flow* flow;
  Rank peer;
  FlowIndex index;
  GroupId group;  // As in Route.
};

// The routes of one group, by rank.
class Routes : NonMovable {
 public:
  Routes(Directory& directory, GroupId id, Rank size, Rank rank)
      : directory_(&directory), routes_(size), address_(id), rank_(rank), source_(rank) {}
  ~Routes() {
    for (const Route& route : routes_) {
      if (route.link != nullptr) --route.link->users;
    }
  }

  // Messages below `short_below` bytes take the set-up lane instead of one that pools connections.
  void open(std::uint64_t identity, std::span<const Route> routes, std::size_t short_below) {
    identity_ = identity;
    short_below_ = static_cast<std::uint32_t>(short_below);
    std::ranges::copy(routes, routes_.begin());
    for (const Route& route : routes_) use(*route.link);
  }

  // For a subgroup. `ranks` are the parent's, or empty for all of them.
  void open_within(const Routes& parent, std::span<const std::size_t> ranks,
                   std::uint64_t identity) {
    identity_ = identity;
    address_ = Envelope::address(id(), salt_of(identity));
    source_ = salted(rank_);
    short_below_ = parent.short_below_;
    for (std::size_t rank = 0; Route & route : routes_) {
      const Route& inherited = parent.routes_[ranks.empty() ? rank : ranks[rank]];
      route.link = inherited.link;
      route.group = id();
      route.peer = inherited.peer;
      use(*route.link);
      ++rank;
    }
  }

  GroupId id() const { return static_cast<GroupId>(address_); }
  Rank rank() const { return rank_; }
  Rank size() const { return static_cast<Rank>(routes_.size()); }
  // What stands for this rank in the envelopes of all but control messages.
  Rank source() const { return source_; }
  // Envelope::address() of a message with this tag, which has its sender's true rank.
  std::uint64_t address(std::uint32_t tag) const { return address_ ^ Envelope::address(0, tag); }
  std::uint32_t salted(std::uint32_t tag) const { return tag ^ static_cast<Rank>(address_ >> 32); }
  Rank sender_of(const Envelope& envelope) const {
    return envelope.kind() == MessageKind::control ? envelope.source() : salted(envelope.source());
  }
  std::uint64_t identity() const { return identity_; }
  Route& operator[](Rank rank) { return routes_[rank]; }
  const Route& operator[](Rank rank) const { return routes_[rank]; }

  // Before the group is open, only the rank that the message claims can be checked.
  bool is_from_member(const Message& message) const {
    const Rank source = sender_of(Envelope::of(message));
    return source < routes_.size() &&
           (routes_[source].link == nullptr || leads_to(message.from, source));
  }

  // The rest need it open. A clear-to-send takes the link of the data that it is for.
  FlowRef find(Rank peer, FlowIndex index, std::size_t size) {
    Route& route = routes_[peer];
    const bool is_diverted = size < short_below_ && route.link->capabilities().pools_connections;
    return {is_diverted ? &setup_link(peer) : route.link, &route.flows[index], peer, index,
            route.group};
  }
  // On a tagged lane a credit's round trip takes as long as several messages, so those cost by
  // their size. A large group would need too many slots for that, except for messages that hold
  // none. The same goes for short messages on shared memory.
  std::uint8_t credits_for(const Link& link, std::size_t size) const {
    constexpr std::size_t kBytesPerCredit = 8 * KiB;
    if (!link.capabilities().tagged) return local_credits_for(size);
    if (size <= kShortLimit) return 1;
    if (routes_.size() > 64) return Flow::kMessageCredits;
    return static_cast<std::uint8_t>(
        std::min<std::size_t>((size - 1) / kBytesPerCredit + 1, Flow::kMessageCredits));
  }
  // Whether all links are plain ones within the host. Then these two serve for those above.
  bool are_local() const { return cheap_below_ > 0; }
  FlowRef find_local(Rank peer) {
    Route& route = routes_[peer];
    return {route.link, route.flows.data(), peer, 0, route.group};
  }
  std::uint8_t local_credits_for(std::size_t size) const {
    return size < cheap_below_ ? 2 : Flow::kMessageCredits;
  }

  // Whether data between some members needs the set-up lane to be polled.
  bool needs_setup_lane() const { return needs_setup_lane_; }
  // Null, or a link whose poll_device() is all that any pending send needs.
  Link* device_link() const { return needs_setup_lane_ ? nullptr : device_link_; }
  ControlQueue::Address control_address(Rank rank) const {
    return {&setup_link(rank), identity_, routes_[rank].group, rank_};
  }
  std::optional<Rank> rank_at(const Link* link) const {
    for (Rank rank = 0; rank < routes_.size(); ++rank) {
      if (leads_to(link, rank)) return rank;
    }
    return std::nullopt;
  }
  std::optional<Rank>& job_rank(Rank rank) const {
    return (*directory_)[routes_[rank].peer].job_rank;
  }
  // Link::abort, on both links to a member.
  void abort(Rank rank, Loss loss) const {
    routes_[rank].link->abort(loss);
    if (routes_[rank].link != &setup_link(rank)) setup_link(rank).abort(loss);
  }

 private:
  void use(Link& link) {
    ++link.users;
    const Capabilities lane = link.capabilities();
    if (lane.polls_device) device_link_ = &link;
    if (lane.inter_host || lane.tagged || lane.pools_connections) cheap_below_ = 0;
    needs_setup_lane_ |=
        (lane.needs_progress && !lane.polls_device) || (lane.pools_connections && short_below_ > 0);
  }
  Link& setup_link(Rank peer) const { return *(*directory_)[routes_[peer].peer].setup; }
  bool leads_to(const Link* link, Rank rank) const {
    return routes_[rank].link == link || &setup_link(rank) == link;
  }

  Directory* directory_;
  std::vector<Route> routes_;
  std::uint64_t identity_ = 0;
  std::uint64_t address_;  // Of the id and the salt, which is zero unless it is a subgroup.
  Rank rank_;
  Rank source_;
  std::uint32_t short_below_ = 0;
  std::uint16_t cheap_below_ = routes_.size() <= 16 ? KiB + 1 : kShortLimit + 1;
  bool needs_setup_lane_ = false;
  Link* device_link_ = nullptr;
};

}  // namespace sharp
