#pragma once

#include <optional>

#include "engine/proto/routes.hpp"
#include "engine/proto/signature.hpp"
#include "engine/proto/unexpected_messages.hpp"

namespace sharp {

// Drops a message that nobody will take. A clear-to-send is declined, so its sender does not wait.
void discard(Message& message) noexcept;

// A member that is known to have called the current collective with other arguments.
struct Mismatch {
  Rank rank;
  const char* difference;
};

// Matches the messages of one group with the steps that wait for them, by sender, flow, kind and
// number. It takes their credits as they arrive, and checks their signatures.
class Matcher : NonMovable {
 public:
  // `router` gets the messages that are read from a link while another is looked for.
  Matcher(Routes& routes, MessageSink& router, Pool<UnexpectedMessage>& pool, Rank size)
      : routes_(&routes), router_(&router), unexpected_(pool, size) {}
  ~Matcher() { close(); }

  // Once the routes are open, drops the early messages that have not come from members.
  void drop_non_members();
  // Drops all messages, now and from now on.
  void close() noexcept;

  // The collective that the following calls are for.
  void begin(Signature signature) {
    signature_ = signature;
    has_begun_ = true;
    if (!unexpected_.empty()) check_unexpected();
  }
  Signature signature() const { return signature_; }
  void set_signature(Signature signature) { signature_ = signature; }  // Of the same collective.
  const std::optional<Mismatch>& mismatch() const { return mismatch_; }

  // For a message that no step has asked for yet.
  void deliver(Message& message);
  // On success `message` has to be released; otherwise it holds nothing.
  bool take(const FlowRef& from, MessageKind kind, std::uint16_t number, std::size_t size,
            Message& message);
  // Reads the link until the flow has a credit. Returns whether it has.
  bool find_credit(Link& via, const Flow& flow);
  // Reads the other members' links. Returns whether a message is waiting for a step.
  bool probe();
  // Gives the lanes their slots back, and keeps copies.
  void detach();

 private:
  void check_unexpected();
  void note_any_conflict(const Envelope& envelope);
  bool take_unexpected(const Link& from, std::uint32_t tag, Message& message);
  bool fail_match(Message& message);
  void pass_on(Message& message);

  Routes* routes_;
  MessageSink* router_;
  UnexpectedMessages unexpected_;
  Signature signature_;
  std::optional<Mismatch> mismatch_;
  bool has_begun_ = false;
  bool is_closed_ = false;
};

}  // namespace sharp
