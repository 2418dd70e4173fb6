#pragma once

#include <optional>

#include "engine/proto/channel.hpp"

// The protocol for messages that are too long to send eagerly. The receiver exposes its buffer and
// sends a clear-to-send, with which the sender puts the data there. The calls are as in Channel.
namespace sharp {

class RendezvousReceive {
 public:
  void reset() { *this = {}; }
  // Repeat it until it returns true, which means that the clear-to-send is out.
  bool start(Channel& channel, const FlowRef& from, MutableBytes buffer, Span& record);
  bool has_landed(Channel& channel, const FlowRef& from, std::size_t size, Span& record) const;

  Completion completion;

 private:
  std::optional<ClearToSend> cts_;
};

class RendezvousSend {
 public:
  // Repeat it until it returns true. The data then counts as pending in `sends`.
  bool put(Channel& channel, const FlowRef& to, Bytes data, Sends& sends);
  // Fails the receive whose clear-to-send has been taken and not used, if there is one.
  void cancel();

 private:
  Link* via_ = nullptr;  // Null unless it has a clear-to-send.
  ClearToSend cts_{};
};

}  // namespace sharp
