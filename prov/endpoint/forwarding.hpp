#pragma once

// The application's point-to-point calls, on their way to the inner provider. Each family of calls
// comes down to its most general one, and to its injects, which inner providers make faster.
// Descriptors are this provider's own, so the inner provider gets none.

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "prov/endpoint/endpoint.hpp"
#include "prov/entry.hpp"

namespace sharp::prov::forwarding {

using std::size_t;
using std::uint64_t;
using enum Direction;

// The flags of a call that takes none: the endpoint's defaults, and these.
struct Implied {
  uint64_t more = 0;
};

inline uint64_t resolve(uint64_t flags, const Side& /*side*/) {
  return flags;
}

inline uint64_t resolve(Implied flags, const Side& side) {
  return side.op_flags | flags.more;
}

inline iovec memory(const void* buffer, size_t size) {
  return {const_cast<void*>(buffer), size};  // NOLINT(*-const-cast)
}

inline size_t total(const iovec* iov, size_t count) {
  size_t bytes = 0;
  if (count > 0) require_argument(iov, "a transfer", "iov");
  for (const iovec& piece : std::span(iov, count)) bytes += piece.iov_len;
  return bytes;
}

// Posts a copy of `message` with `call(inner endpoint, &copy, flags)`.
template <class Message, class Flags, class Call>
ssize_t pass(Endpoint& endpoint, const Transfer& transfer, Message message, Flags flags,
             Call call) {
  PointToPoint& transfers = endpoint.begin_transfer(transfer);
  message.desc = nullptr;
  uint64_t given = resolve(flags, transfers.side(transfer.direction));
  if (transfer.kind == Kind::tagged && std::is_same_v<Flags, Implied>) given &= ~FI_MULTI_RECV;
  return transfers.post(transfer, message.context, given, [&](void* context, uint64_t inner_flags) {
    message.context = context;
    return call(endpoint.inner().get(), &message, inner_flags);
  });
}

template <auto Call, class... Args>
ssize_t inject(Endpoint& endpoint, const Transfer& transfer, Args... args) {
  return endpoint.begin_transfer(transfer).inject(
      transfer, [&] { return Call(endpoint.inner().get(), args...); });
}

template <class Message>
const Message& required(const Message* message) {
  require_argument(message, "a transfer", "msg");
  return *message;
}

// OnEndpoint<f>::call is `f`, which takes an Endpoint&, as a table wants it.
template <auto Body>
struct OnEndpoint {
  template <class... Args>
  static ssize_t call(fid_ep* handle, Args... args) noexcept {
    return on_endpoint(handle,
                       [&](Endpoint& endpoint) -> ssize_t { return Body(endpoint, args...); });
  }
};

// Untagged and tagged messages.
void install_message_tables(fid_ep& endpoint);
// RMA and atomics.
void install_access_tables(fid_ep& endpoint);

}  // namespace sharp::prov::forwarding
