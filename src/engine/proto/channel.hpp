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

  bool is_eager(Rank peer, std::size_t size) const {
    return size <= log.lanes()[routes.link(peer, size).kind()].costs().eager_limit;
  }

  bool send(Rank to, FlowIndex index, Bytes payload, SendHint hint, Sends& sends);
  // A receiver calls expect() for each message before it blocks on anything else, and then
  // receive() until that succeeds. It has to release the message.
  bool expect(Rank from, FlowIndex index, std::size_t size, Sends& sends, Span& record);
  bool receive(Rank from, FlowIndex index, std::size_t size, Message& message, Span& record);

  // The header of the next message of some kind, and the call that sends one.
  Header header(Rank to, FlowIndex index, MessageKind kind, std::uint16_t number) const;
  bool post(Link& via, Rank to, FlowIndex index, MessageKind kind, std::uint16_t number,
            Bytes payload, SendHint hint, Completion& completion);

  // Lane::cancel and Lane::find_recipients, on all lanes.
  void cancel(Completion& completion) const;
  void find_recipients(const Completion& sends, std::vector<Rank>& ranks) const;
  [[noreturn]] void throw_failure(const Completion& sends) const;

  Routes routes;
  Matcher matcher;
  TransferLog log;
};

// Whether a lane has taken a transfer. Throws Error unless it has, or has only pushed back.
bool is_accepted(Status status, const Link& via, Rank peer);

}  // namespace sharp
