#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "base/non_movable.hpp"
#include "base/status.hpp"
#include "lane/message.hpp"
#include "topo/shape.hpp"
#include "trace/transfer.hpp"

// A lane moves bytes between endpoints and knows nothing of collectives. All the groups of an
// endpoint share its lanes. No call blocks: a full lane answers Status::again.
//
// Up to TransferCosts::eager_limit, a payload is copied as it is sent (the short and bcopy tiers).
// Such messages arrive exactly once, but in any order. Longer ones, up to
// TransferCosts::max_transfer, move only when the receiver has exposed a buffer and got its ticket
// to the sender (zcopy).
//
// test/lane/lane_contract_test.cpp holds every lane to this.
namespace sharp {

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

// The right to write once into a buffer that a receiver has exposed.
struct ClearToSend {
  std::array<std::uint64_t, 4> words;
};

// What a lane may assume of a payload.
enum class SendHint : std::uint8_t {
  fresh,
  // No other peer is about to be sent the same.
  single_reader,
  // It is that of the send just before, which was fresh and accepted, with no other call on the
  // lane in between. One write may serve both readers.
  same_as_last,
};

// Where the reader of a loan may write one message back, of the loan's size, before it releases the
// loan. It counts only for memory from Lane::allocate.
struct DirectWriteTarget {
  std::byte* place = nullptr;
  std::uint32_t number = 0;  // The caller's own, for that message.
};

// Another endpoint, as this one knows it at join.
struct Contact {
  std::uint64_t name;            // Digest of its fabric name.
  std::uint64_t fabric_address;  // Its fi_addr_t in this endpoint's address vector.
  std::uint64_t lane_address;    // What its lane of the same kind gives as address().
  Link* setup = nullptr;         // To it, on the set-up lane.
  // A lane that connects on first use must show during the join that it reaches this one. The join
  // asks that for just enough pairs to chain all the members of a host together.
  bool needs_proof = true;
};

// What memory holds when it is allocated.
enum class Contents : bool { zeros, any };

// What is known to be gone at the other end of a link.
enum class Loss : bool { endpoint, host };

// Both directions between this endpoint and one other. It lives as long as its lane, or until
// Lane::drop_departed.
class Link : NonMovable {
 public:
  explicit Link(LaneKind kind) : kind_(kind) {}
  virtual ~Link() = default;

  LaneKind kind() const { return kind_; }

  // The payload is copied before this returns. If the message still needs this process to be
  // delivered, it counts as pending in `completion`.
  virtual Status send(const Header& header, Bytes payload, SendHint hint,
                      Completion& completion) = 0;

  // Sends a payload that the receiver reads where it is, if it lies in memory from
  // Lane::allocate and the link has room. It is pending until the receiver has released it, which
  // Lane::collect_references finds out. Lane::cancel calls it in sooner, and what the receiver has
  // read is then not intact. Returns whether it was sent.
  virtual bool send_reference(const Header& /*header*/, Bytes /*payload*/,
                              const DirectWriteTarget& /*invitation*/, Completion& /*completion*/) {
    return false;
  }

  // Where a payload may be written, if `loan` has invited one of this number and size, and is still
  // good; otherwise null. The lender cannot have that memory back until end_direct_write().
  virtual std::byte* begin_direct_write(const Message& /*loan*/, std::uint32_t /*number*/,
                                        std::size_t /*size*/) {
    return nullptr;
  }
  virtual void end_direct_write() {}
  // Sends the message whose payload has been written so. Returns whether there was room.
  virtual bool reply(const Message& /*loan*/, const Header& /*header*/) { return false; }

  // A shortcut past Lane::poll, for lanes that can look at a single link.
  virtual bool receive(Message& /*message*/) { return false; }

  // The zcopy tier. Both buffers have the same length, and are the lane's while `completion` is
  // pending. Each ticket must be used once, by put() or by decline(), which fails the receive.
  virtual Status expose(MutableBytes /*buffer*/, Completion& /*completion*/,
                        ClearToSend& /*ticket*/) {
    return Status::unsupported;
  }
  virtual Status put(const ClearToSend& /*ticket*/, Bytes /*data*/, Completion& /*completion*/) {
    return Status::unsupported;
  }
  virtual void decline(const ClearToSend& /*ticket*/) {}
  // For the records: how the transfer that expose() or put() has just accepted will travel.
  virtual Passage passage(const ClearToSend& cts) const {
    return {Tier::zcopy, Kind::put, static_cast<std::uint32_t>(cts.words[0])};
  }

  // Breaks off the transfers that cannot be canceled, and would wait long for a peer that is lost.
  virtual void abort(Loss /*loss*/) {}

  std::uint32_t users = 0;  // Groups.

 private:
  LaneKind kind_;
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
  Lane(LaneKind kind, const TransferCosts& costs) : kind_(kind), costs_(costs) {}
  virtual ~Lane() = default;

  LaneKind kind() const { return kind_; }
  const TransferCosts& costs() const { return costs_; }

  // What another endpoint needs, beside this one's name, to reach the lane. Never zero.
  virtual std::uint64_t address() const { return 1; }

  // A link is made in two steps, neither of which waits for the other end, so that a failure on
  // one side cannot strand the other. Both throw Error if they fail.
  //
  // offer() does this side's part, and may be repeated. Once both sides have offered, link() works.
  enum class Offer : std::uint8_t { again, made, already_linked };
  virtual Offer offer(const Contact& /*peer*/) { return Offer::already_linked; }
  virtual Link& link(const Contact& peer) = 0;
  // Takes in offers. Keep calling it while a join is under way, or others may run out of room.
  virtual void accept_offers() {}
  // A join has given the lane up. Frees what no message needs. The lane must still work.
  virtual void release_unused() {}

  // A message from the same lane of another endpoint: see LaneControlQueue.
  virtual void on_control(Link& /*from*/, Bytes /*message*/) {}
  // The last chance to send one. Only cancel() and decline() may follow.
  virtual void announce_closing() {}
  virtual LaneCounters counters() const { return {}; }
  // What it runs on, if there is any choice.
  virtual std::string devices() const { return {}; }

  // Hands over the messages that have arrived on any link. Returns whether there were any. Throws
  // if some may have been lost.
  virtual bool poll(MessageSink& sink) = 0;

  // Memory that other endpoints can map. The first throws Error; the second returns whether the
  // memory was the lane's.
  virtual std::byte* allocate(std::size_t /*size*/, Contents /*contents*/) {
    throw Error(Status::unsupported, "the {} lane has no memory to share", name(kind_));
  }
  virtual bool free(const void* /*memory*/) { return false; }
  virtual void collect_references() {}

  // Whether some sender is stuck until messages that it has lent here are released or detached.
  virtual bool wants_slots_back() const { return false; }

  // Ends what can be ended of the transfers that count in `completion`. Any that may still touch
  // the caller's buffers stay pending until they cannot.
  virtual void cancel(Completion& /*completion*/) {}
  // Adds the links on which sends that count in `completion` are pending.
  virtual void find_recipients(const Completion& /*completion*/,
                               std::vector<const Link*>& /*links*/) const {}

  // May free the links that have no users, and whose other end has closed. Not while a join is
  // under way.
  virtual void drop_departed() {}

 private:
  LaneKind kind_;
  TransferCosts costs_;
};

}  // namespace sharp
