#pragma once

#include <vector>

#include "engine/proto/matcher.hpp"
#include "engine/proto/transfer_log.hpp"

namespace sharp {

// What the channels of one endpoint share.
struct ChannelContext {
  Lanes* lanes;
  MessageSink* router;  // Passes a message to the group that it is for.
  Directory directory{};
  Pool<UnexpectedMessage> unexpected{256};
};

// One group's messages, between the executor above and the links below, which all groups share.
// Its own calls are the eager protocol. rendezvous.hpp and zero_copy.hpp build on the same parts.
//
// Calls that return bool return false to say "not yet", and throw Error when a lane fails.
struct Channel : NonMovable {
  Channel(ChannelContext& context, GroupId id, Rank size, Rank rank)
      : routes(context.directory, id, size, rank),
        matcher(routes, *context.router, context.unexpected, size),
        log(*context.lanes, routes) {}

  bool is_eager(const FlowRef& with, std::size_t size) const {
    return size <= log.lanes()[with.link->kind()].costs().eager_limit;
  }

  bool send(const FlowRef& to, Bytes payload, SendHint hint, Sends& sends);
  // A receiver calls expect() for each message before it blocks on anything else, and then
  // receive() until that succeeds. It has to release the message.
  bool expect(Rank from, FlowIndex index, std::size_t size, Sends& sends, Span& record);
  bool receive(const FlowRef& from, std::size_t size, Message& message, Span& record);

  // The usual cases of those three, for a collective that is not traced. The first is whether
  // expect() has anything to do, and the second needs a credit. `credits` is the message's cost.
  bool owes_credits(Rank to, FlowIndex index) const {
    return routes[to].flows[index].owed >= kWindow / 2;
  }
  bool send_untraced(const FlowRef& to, Bytes payload, SendHint hint, std::uint8_t credits,
                     Sends& sends);
  bool receive_untraced(const FlowRef& from, std::size_t size, std::uint8_t credits,
                        Message& message);

  // Whether a round is over, given whether its receives are.
  bool end_round(Sends& sends, bool have_all_arrived) const;

  // The header of the next message of some kind, and the call that sends one.
  Header header(const FlowRef& to, MessageKind kind, std::uint16_t number) const;
  bool post(const FlowRef& to, MessageKind kind, std::uint16_t number, Bytes payload, SendHint hint,
            Completion& completion) const;

  // Lane::cancel and Lane::find_recipients, on all lanes.
  void cancel(Completion& completion) const;
  void cancel(Sends& sends) const;  // It also ends their records.
  void find_recipients(const Completion& sends, std::vector<Rank>& ranks) const;
  [[noreturn]] void throw_failure(const Completion& sends) const;

  Routes routes;
  Matcher matcher;
  TransferLog log;
};

// While it lives, the messages that are sent and taken announce a part: see Signature::announcing.
class Announcement : NonMovable {
 public:
  Announcement(Channel& channel, std::size_t size) : matcher_(&channel.matcher), size_(size) {
    toggle();
  }
  ~Announcement() { toggle(); }

 private:
  void toggle() const {
    if (size_ > 0) matcher_->set_signature(matcher_->signature().announcing(size_));
  }

  Matcher* matcher_;
  std::size_t size_;
};

// For one of the sends of a payload. `previous` is the link that has just been sent it, or null.
inline SendHint hint_for(bool is_only_send, const Link* previous, const Link& next) {
  if (is_only_send) return SendHint::single_reader;
  return previous != nullptr && previous->kind() == next.kind() ? SendHint::same_as_last
                                                                : SendHint::fresh;
}

// Whether a lane has taken a transfer. Throws Error unless it has, or has only pushed back.
bool is_accepted(Status status, const FlowRef& with);

}  // namespace sharp
