#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "base/findings.hpp"
#include "base/non_movable.hpp"
#include "base/status.hpp"
#include "lane/lane_types.hpp"
#include "lane/message.hpp"
#include "topo/link_speed.hpp"
#include "topo/shape.hpp"

// A lane moves bytes between endpoints and knows nothing of collectives. All the groups of an
// endpoint share its lanes. No call blocks: a full lane answers Status::again.
//
// Up to TransferCosts::eager_limit, a payload is copied as it is sent (the short and bcopy tiers).
// Such messages arrive exactly once, but may be reordered. Longer ones, up to
// TransferCosts::max_transfer, move by rendezvous: the receiver exposes a buffer, and its
// clear-to-send lets the sender put the data there (the zcopy tier).
//
// test/lane/lane_contract_test.cpp holds every lane to this.
namespace sharp {

class Prover;
class ZeroCopyLink;
class SharedMemory;

// Counts the transfers that a lane has accepted and not finished. It must outlive them.
struct Completion {
  std::uint32_t pending = 0;
  Status status = Status::ok;         // The first failure.
  const Link* failed_link = nullptr;  // Where that was, if it was a send.

  void finish(Status result, const Link* to = nullptr) {
    --pending;
    if (result != Status::ok && status == Status::ok) [[unlikely]] {
      status = result;
      failed_link = to;
    }
  }
};

// The right to write once into a buffer that a receiver has exposed. Only the lane reads it.
struct ClearToSend {
  std::array<std::uint64_t, 4> words;
};

// What a lane may assume of a payload.
enum class SendHint : std::uint8_t {
  fresh,          // Nothing.
  single_reader,  // No other peer is about to be sent the same payload.
  // The previous call on this lane was an accepted `fresh` or `same_as_last` send of this payload,
  // so one write may serve both readers.
  same_as_last,
};

// A counter that a peer advances with each message. It can be read without the endpoint's lock.
struct ArrivalFlag {
  const std::atomic<std::uint32_t>* counter = nullptr;  // Null if the link has none.
  std::uint32_t awaited = 0;

  bool is_set() const {
    return static_cast<std::int32_t>(counter->load(std::memory_order_relaxed) - awaited) >= 0;
  }
};

// What Link::poll_device has found.
enum class DevicePoll : std::uint8_t {
  idle,
  moved,       // A message has arrived or a send has ended, on some link of the lane.
  not_enough,  // Only Lane::poll can help.
};

// Another endpoint, as this one knows it at join.
struct Contact {
  std::uint64_t name;            // Digest of its fabric name.
  std::uint64_t fabric_address;  // Its fi_addr_t in this endpoint's address vector.
  std::uint64_t lane_address;    // What its lane of the same kind gives as address().
  Link* setup = nullptr;         // The link to it on the set-up lane.
  // A lane that connects on first use must show during the join that it reaches this peer. The
  // join asks that for just enough pairs to chain all the members of a host together.
  bool needs_proof = true;
};

// What is known to be gone at the other end of a link.
enum class Loss : bool { endpoint, host };

// Both directions between this endpoint and one other. It lives as long as its lane, or until
// Lane::drop_departed.
class Link : NonMovable {
 public:
  explicit Link(LaneKind kind) : kind_(kind), capabilities_(capabilities_of(kind)) {}
  virtual ~Link() = default;

  LaneKind kind() const { return kind_; }
  Capabilities capabilities() const { return capabilities_; }

  // The payload is copied before this returns. If the message still needs this process to be
  // delivered, it counts as pending in `completion`.
  virtual Status send(const Header& header, Bytes payload, SendHint hint,
                      Completion& completion) = 0;
  // A shortcut past Lane::poll. Where links share a queue, it may give another link's message.
  virtual bool receive(Message& /*message*/) { return false; }
  // It is set once the message after those received so far has arrived.
  virtual ArrivalFlag arrival_flag() const { return {}; }
  // For links that have no such flag: looks once, without a system call, for what has ended.
  virtual DevicePoll poll_device() { return DevicePoll::not_enough; }
  // A hint that more messages of this size will follow in that direction, and none in the other.
  virtual void prefetch(Direction /*direction*/, std::size_t /*size*/) const {}

  // Rendezvous. Both buffers have the same length, and are the lane's while `completion` is
  // pending. Each clear-to-send must be used once, by put() or by decline(), which fails the
  // receive.
  virtual Status expose(MutableBytes /*buffer*/, Completion& /*completion*/, ClearToSend& /*cts*/) {
    return Status::unsupported;
  }
  virtual Status put(const ClearToSend& /*cts*/, Bytes /*data*/, Completion& /*completion*/) {
    return Status::unsupported;
  }
  virtual void decline(const ClearToSend& /*cts*/) {}
  // For the trace: how the transfer that expose() or put() has just accepted will travel.
  virtual TransferPath path(const ClearToSend& cts) const {
    return {Tier::zcopy, Kind::put, static_cast<std::uint32_t>(cts.words[0])};
  }

  // Null unless the peer can read this endpoint's buffers in place.
  virtual ZeroCopyLink* zero_copy() { return nullptr; }

  // Ends the transfers that cannot be canceled, and would wait long for a peer that is lost.
  virtual void abort(Loss /*loss*/) {}

  std::uint32_t users = 0;  // The groups that have it, and the threads that watch its flag.

 private:
  LaneKind kind_;
  Capabilities capabilities_;
};

// What a lane that has connections and registered memory has done.
struct LaneCounters {
  std::uint64_t connections = 0;
  std::uint64_t evictions = 0;
  std::uint64_t failures = 0;
  std::uint64_t registrations = 0;
  std::uint64_t copied_bytes = 0;  // Of payload beyond the short tier, by the processor.
};

class MessageSink : NonMovable {
 public:
  virtual ~MessageSink() = default;
  // Takes over the duty to release the message.
  virtual void deliver(Message& message) = 0;
};

class Lane : NonMovable {
 public:
  Lane(LaneKind kind, const TransferCosts& costs)
      : kind_(kind), capabilities_(capabilities_of(kind)), costs_(costs) {}
  virtual ~Lane() = default;

  LaneKind kind() const { return kind_; }
  Capabilities capabilities() const { return capabilities_; }
  const TransferCosts& costs() const { return costs_; }

  // What another endpoint needs, beside this one's name, to reach the lane. Never zero.
  virtual std::uint64_t address() const { return 1; }

  // A link is made in two steps, neither of which waits for the other end, so that a failure on
  // one side cannot strand the other. connect() does this side's part, and may be repeated. Once
  // both sides have connected, link() works. Both throw Error if they fail.
  enum class Connect : std::uint8_t { again, made, already_linked };
  virtual Connect connect(const Contact& /*peer*/) { return Connect::already_linked; }
  virtual Link& link(const Contact& peer) = 0;
  // Null unless a join must try the network, to know that the lane reaches a peer.
  virtual Prover* prover() { return nullptr; }
  // Keep calling it while a join is under way, or the peers' connect() may find no room.
  virtual void accept_connections() {}
  // A join has given the lane up. Frees what no message needs. The lane must still work.
  virtual void release_unused() {}
  // May free the links that have no users, and whose other end has closed. Not during a join.
  virtual void drop_departed() {}

  // A message from the same lane of another endpoint: see LaneControlQueue.
  virtual void on_control(Link& /*from*/, Bytes /*message*/) {}
  // The last chance to send one. Only cancel() and decline() may follow.
  virtual void announce_closing() {}
  virtual LaneCounters counters() const { return {}; }
  // What it runs on, if there is any choice.
  virtual std::string devices() const { return {}; }
  // That of its links to other hosts, as far as this host can tell.
  const LinkSpeed& speed() const { return speed_; }
  // Adds what it has chosen on this host, and why. It may try what it would otherwise put off.
  virtual void describe(Findings& /*findings*/) {}

  // Hands over the messages that have arrived on any link. Returns whether there were any. Throws
  // if some may have been lost.
  virtual bool poll(MessageSink& sink) = 0;

  // For a lane that `polls_device`: whether its transfers are waiting for a set-up message.
  virtual bool awaits_setup_lane() const { return false; }
  // For one that `pools_connections`: the size of its pool.
  virtual std::size_t max_connections() const { return 0; }

  // Ends what can be ended of the transfers that count in `completion`. Any that may still touch
  // the caller's buffers stay pending until they cannot.
  virtual void cancel(Completion& /*completion*/) {}
  // Adds the links on which sends that count in `completion` are pending.
  virtual void find_recipients(const Completion& /*completion*/,
                               std::vector<const Link*>& /*links*/) const {}

  // Null unless peers map this lane's memory.
  virtual SharedMemory* shared_memory() { return nullptr; }

 protected:
  void set_speed(const LinkSpeed& speed) { speed_ = speed; }

 private:
  LaneKind kind_;
  Capabilities capabilities_;
  LinkSpeed speed_;
  TransferCosts costs_;
};

}  // namespace sharp
