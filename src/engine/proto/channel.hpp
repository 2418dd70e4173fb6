#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "base/collective.hpp"
#include "base/pool.hpp"
#include "engine/lanes.hpp"
#include "engine/proto/control_queue.hpp"
#include "engine/proto/directory.hpp"
#include "engine/proto/envelope.hpp"
#include "engine/proto/signature.hpp"
#include "engine/proto/unexpected_messages.hpp"
#include "lane/lane.hpp"
#include "trace/tracer.hpp"

namespace sharp {

// What the channels of one endpoint share.
struct ChannelContext {
  const Lanes* lanes;
  MessageSink* router;  // Takes what a channel reads from a link but was not looking for.
  Tracer* tracer = &lanes->tracer();
  Directory directory{};
  Pool<UnexpectedMessage> parcels{256};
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
void discard(Message& message) noexcept;

// One group's messages, between the executor above and the links below, which all groups share.
// It gives each pair of ranks an ordered flow per stream, holds senders back with credits, checks
// every message's signature, and records every transfer.
//
// Calls that return bool return false to say "not yet", and throw Error when a lane fails.
class Channel : NonMovable {
 public:
  struct Route {
    Link* link;
    GroupId group;  // The member's own number for this group.
    PeerId peer;
  };

  // A member that is known to have called the current collective with other arguments.
  struct Mismatch {
    Rank rank;
    const char* difference;
  };

  Channel(ChannelContext& board, GroupId id, Rank size, Rank rank)
      : board_(&board), members_(size), parcels_(board.parcels, size), id_(id), rank_(rank) {}
  ~Channel();

  GroupId id() const { return id_; }
  Rank rank() const { return rank_; }
  std::uint64_t identity() const { return identity_; }

  // Messages may be delivered before this, from members whose join ended sooner. Those below
  // `short_below` bytes that would take the verbs lane take the set-up lane instead.
  void open(std::uint64_t identity, std::span<const Route> routes, std::size_t short_below = 0);
  // Drops all messages, now and from now on.
  void close() noexcept;

  void deliver(Message& message);

  // The collective that the following calls are for.
  void begin(const Arguments& call, std::uint64_t sequence, const char* algorithm) {
    signature_ = Signature(call, identity_, sequence);
    sequence_ = sequence;
    collective_ = call.collective;
    algorithm_ = algorithm;
    if (!parcels_.empty()) check_parcels();
  }

  bool is_eager(Rank peer, std::size_t size) const {
    return size <= (*board_->lanes)[link(peer, size).kind()].costs().eager_limit;
  }
  bool same_lane(Rank a, Rank b, std::size_t size) const {
    return link(a, size).kind() == link(b, size).kind();
  }

  // Eager transfers. The receiver expects each message before it blocks on anything else.
  bool send(Rank to, FlowIndex stream, Bytes payload, SendHint hint, Sends& sends);
  // These two do the same without a staging copy, if the lane can: see Link::lend and Link::reply.
  // Otherwise nothing happens. An invitation's number counts from the next message to be received.
  bool send_reference(Rank to, FlowIndex stream, Bytes payload, DirectWriteTarget target,
                      Sends& references);
  bool reply(Rank to, FlowIndex stream, const Message& loan, Sends& sends);
  // The number that the next message sent will have.
  std::uint16_t next_number(Rank to, FlowIndex stream) const {
    return members_[to].flows[stream].sent;
  }
  void collect_references() const { (*board_->lanes)[LaneKind::shm].collect_references(); }
  bool expect(Rank from, FlowIndex stream, std::size_t size, Sends& sends, Span& record);
  bool receive(Rank from, FlowIndex stream, std::size_t size, Message& message, Span& record);

  // The same for a Sprint: on the first stream and on shared memory, with nothing recorded or set
  // aside. Where they would have to wait longer than so many polls, or find anything unusual, they
  // fail and change nothing.
  bool can_sprint() const { return parcels_.empty() && !tracer().is_on(); }
  bool send_at_once(Rank to, Bytes payload, SendHint hint, std::uint32_t polls);
  const std::byte* peek(Rank from, std::size_t size, std::uint32_t polls);
  void consume(Rank from, std::size_t size);
  // Hints that more messages of this size will follow, with none the other way.
  void prepare_to_send(Rank to, std::size_t size) const;
  void prepare_to_receive(Rank from, std::size_t size) const;

  // The others. The receiver exposes a buffer, announces it, and waits; the sender takes the
  // ticket and puts the data.
  bool expose(Rank from, MutableBytes buffer, Completion& completion, ClearToSend& cts,
              Span& record);
  bool announce(Rank from, FlowIndex stream, std::size_t size, const ClearToSend& cts,
                Completion& completion);
  bool has_landed(Rank from, std::size_t size, const Completion& completion, Span& record);
  bool take_ticket(Rank to, FlowIndex stream, std::size_t size, ClearToSend& cts);
  bool put(Rank to, const ClearToSend& cts, Bytes data, Sends& sends);
  void decline(Rank to, std::size_t size, const ClearToSend& cts) { link(to, size).decline(cts); }
  StableMemory& stable_memory() const { return board_->lanes->stable_memory(); }
  Tracer& tracer() const { return *board_->tracer; }

  void cancel(Completion& completion);

  // Gives lanes their slots back, keeping copies.
  void detach_parcels();

  // Changes whenever a message moves.
  std::uint32_t activity() const { return activity_; }
  const std::optional<Mismatch>& mismatch() const { return mismatch_; }

  // For finding out what is wrong, once it is open.
  PeerId peer(Rank rank) const { return members_[rank].peer; }
  LaneKind lane_to(Rank rank) const { return members_[rank].link->kind(); }
  ControlQueue::Address control_address(Rank rank) const {
    return {&setup_link(rank), identity_, members_[rank].group, rank_};
  }
  std::optional<Rank> rank_at(const Link* link) const;
  bool is_from_member(const Message& message) const;
  // Adds the members that have yet to take some of these sends.
  void find_recipients(const Completion& sends, std::vector<Rank>& ranks) const;
  [[noreturn]] void throw_failure(const Completion& sends) const;
  void abort(Rank rank, Loss loss) const;

 private:
  struct Flow {
    std::uint16_t sent = 0;  // Data messages.
    std::uint16_t received = 0;
    std::uint8_t credits = kWindow;  // Those that may still be sent.
    std::uint8_t owed = 0;           // Consumed here, and not yet credited.
    std::uint8_t tickets_given = 0;
    std::uint8_t tickets_taken = 0;
  };

  struct Member {
    Link* link = nullptr;  // Until the channel is open.
    GroupId group = kNoGroup;
    PeerId peer = 0;
    std::array<Flow, kFlows> flows{};
  };

  Link& setup_link(Rank peer) const { return *board_->directory[members_[peer].peer].setup; }
  // A ticket takes the link of the data that it is for.
  Link& link(Rank peer, std::size_t size) const {
    Link& usual = *members_[peer].link;
    return size < short_below_ && usual.kind() == LaneKind::verbs ? setup_link(peer) : usual;
  }
  bool leads_to(const Link* link, Rank rank) const {
    return members_[rank].link == link || &setup_link(rank) == link;
  }

  bool post(Link& via, Rank to, FlowIndex stream, MessageKind kind, std::uint16_t number,
            Bytes payload, SendHint hint, Completion& completion);
  bool take(Link& via, std::uint32_t route, std::uint16_t number, std::size_t size,
            Message& message);
  Envelope data_envelope(const Member& to, FlowIndex stream) const;
  bool take_credit(Rank from, const Header& header);
  void give_credit(Rank to);
  bool is_expected(const Message& message);
  bool has_credit(const Member& member, const Flow& flow);
  static bool is_due(const Flow& flow, const Envelope& credit);
  static void add_credits(Flow& flow, const Envelope& envelope);
  static void note_sent(Flow& flow);
  void note_sent_in_place(Rank to, FlowIndex stream, std::size_t size, bool is_done, Sends& sends);
  void note_any_conflict(const Envelope& envelope);
  void check_parcels();
  void count(const Link& via, Direction direction, std::size_t bytes);
  Span begin_record(Rank peer, Direction direction, std::size_t bytes, std::uint64_t time,
                    const Passage& passage);
  void record_send(Rank to, std::size_t bytes, std::uint64_t time, const Passage& passage,
                   bool is_done, Sends& sends);

  ChannelContext* board_;
  std::vector<Member> members_;
  UnexpectedMessages parcels_;
  Signature signature_;
  GroupId id_;
  Rank rank_;
  std::uint32_t short_below_ = 0;
  std::uint32_t activity_ = 0;
  bool is_open_ = false;
  bool closed_ = false;
  Collective collective_{};
  std::optional<Mismatch> mismatch_;
  std::uint64_t identity_ = 0;

  // For the records.
  std::uint64_t sequence_ = 0;
  const char* algorithm_ = nullptr;  // Null before the first collective.
};

}  // namespace sharp
