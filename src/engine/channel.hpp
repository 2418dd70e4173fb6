#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/pool.hpp"
#include "engine/envelope.hpp"
#include "engine/lanes.hpp"
#include "lane/lane.hpp"
#include "plan/collective.hpp"
#include "trace/tracer.hpp"

namespace sharp {

// A message that came before its step.
struct Parcel {
  Message message;
  Parcel* next;
};

// What the channels of one endpoint share.
struct Switchboard {
  const Lanes* lanes;
  MessageSink* router;  // Takes what a channel reads from a link but was not looking for.
  Tracer* tracer = &lanes->tracer();
  Pool<Parcel> parcels{256};
};

// The sends of one round, and the records of those that the lanes have yet to finish.
struct Sends : Completion {
  std::vector<Span> records;

  void end_records(Status result) {
    if (records.empty()) [[likely]] {
      return;
    }
    for (Span& record : records) record.end(result);
    records.clear();
  }
};

// Drops a message that nobody will take, freeing its sender from waiting for an answer.
void discard(Message& message);

// One group's messages, between the executor above and the links below, which all groups share.
// It gives each pair of ranks an ordered flow per stream, holds senders back with credits, checks
// every message's signature, and records every transfer.
//
// Calls that return bool return false to say "not yet", and throw Error when a lane fails.
class Channel : Pinned {
 public:
  struct Route {
    Link* link;
    GroupId group;  // The member's own number for this group.
    // Carries the messages below `short_below` bytes, if they take another lane than the rest.
    Link* short_link = nullptr;
    std::size_t short_below = 0;
  };

  Channel(Switchboard& board, GroupId id) : board_(&board), id_(id) {}
  ~Channel() { close(); }

  // Messages may be delivered before this, from members whose join ended sooner.
  void open(std::uint64_t identity, Rank rank, std::span<const Route> routes);
  // Drops all messages, now and from now on.
  void close() noexcept;

  void deliver(Message& message);

  // The collective that the following calls are for.
  void begin(std::uint64_t digest, std::uint64_t sequence, Collective collective,
             const char* algorithm) {
    signature_ = Signature::make(digest, sequence);
    sequence_ = sequence;
    collective_ = collective;
    algorithm_ = algorithm;
    if (parcels_ != nullptr) check_parcels();
  }

  bool is_eager(Rank peer, std::size_t size) const {
    return size <= (*board_->lanes)[link(peer, size).kind()].costs().eager_limit;
  }
  bool same_lane(Rank a, Rank b, std::size_t size) const {
    return link(a, size).kind() == link(b, size).kind();
  }

  // Eager transfers. The receiver expects each message before it blocks on anything else.
  bool send(Rank to, StreamIndex stream, Bytes payload, Payload novelty, Sends& sends);
  bool expect(Rank from, StreamIndex stream, std::size_t size, Sends& sends, Span& record);
  bool receive(Rank from, StreamIndex stream, std::size_t size, Message& message, Span& record);

  // The others. The receiver exposes a buffer, announces it, and waits; the sender takes the
  // ticket and puts the data.
  bool expose(Rank from, MutableBytes buffer, Completion& completion, Ticket& ticket, Span& record);
  bool announce(Rank from, StreamIndex stream, std::size_t size, const Ticket& ticket,
                Completion& completion);
  bool has_landed(Rank from, std::size_t size, const Completion& completion, Span& record);
  bool take_ticket(Rank to, StreamIndex stream, std::size_t size, Ticket& ticket);
  bool put(Rank to, const Ticket& ticket, Bytes data, Sends& sends);
  void decline(Rank to, std::size_t size, const Ticket& ticket) { link(to, size).decline(ticket); }
  StableMemory& stable_memory() const { return board_->lanes->stable_memory(); }
  Tracer& tracer() const { return *board_->tracer; }

  void cancel(Completion& completion);

  // Gives lanes their slots back, keeping copies.
  void detach_parcels();

  // Changes whenever a message moves.
  std::uint32_t activity() const { return activity_; }
  // A member that is known to have called the current collective with other arguments.
  std::optional<Rank> dissenter() const { return dissenter_; }

 private:
  struct Flow {
    std::uint8_t credits = kWindow;  // Data messages that may still be sent.
    std::uint8_t owed = 0;           // Consumed here, and not yet credited.
    std::uint16_t sent = 0;
    std::uint16_t received = 0;
  };

  struct Member {
    Link* link;
    Link* short_link;
    GroupId group;
    std::uint32_t short_below;
    std::array<Flow, kStreams> flows{};
  };

  // A ticket takes the link of the data that it is for.
  Link& link(Rank peer, std::size_t size) const {
    const Member& member = members_[peer];
    return *(size < member.short_below ? member.short_link : member.link);
  }

  bool post(Link& via, Rank to, StreamIndex stream, MessageKind kind, Bytes payload,
            Payload novelty, Completion& completion);
  bool take(Link& via, Rank from, std::uint32_t route, std::size_t size, Message& message);
  bool take_parcel(const Link& from, std::uint32_t route, Message& message);
  void add_credits(const Envelope& envelope);
  void check_parcels();
  void count(const Link& via, Direction direction, std::size_t bytes);
  Span begin_record(Rank peer, Direction direction, std::size_t bytes, std::uint64_t time,
                    const Passage& passage);
  void record_send(Rank to, std::size_t bytes, std::uint64_t time, const Passage& passage,
                   bool is_done, Sends& sends);

  Switchboard* board_;
  std::vector<Member> members_;
  Parcel* parcels_ = nullptr;
  std::uint64_t signature_ = 0;
  GroupId id_;
  Rank rank_ = 0;
  std::uint32_t activity_ = 0;
  bool closed_ = false;
  Collective collective_{};
  std::optional<Rank> dissenter_;

  // For the records.
  std::uint64_t identity_ = 0;
  std::uint64_t sequence_ = 0;
  const char* algorithm_ = nullptr;  // Null before the first collective.
};

}  // namespace sharp
