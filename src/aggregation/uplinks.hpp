#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "aggregation/options.hpp"
#include "aggregation/wire.hpp"
#include "base/non_movable.hpp"
#include "base/status.hpp"

namespace sharp::aggregation {

// One rank's connections to aggregators, for one group. They are numbered from 0. No call waits for
// the network, and none has a time-out. Destroying it closes them all, and ends all use of buffers.
class Uplinks : NonMovable {
 public:
  // It is called only from poll(), and does not call back. It may throw Error to refuse what an
  // aggregator has sent, which closes that uplink with that reason.
  class Listener {
   public:
    virtual void on_grant(std::uint32_t uplink, const Grant& grant) = 0;
    // Where the payload of a result is to go. It is the uplink's until on_result or on_closed.
    virtual MutableBytes place_result(std::uint32_t uplink, const Frame& frame) = 0;
    virtual void on_result(std::uint32_t uplink, const Frame& frame) = 0;
    virtual void on_pong(std::uint32_t uplink, Rank awaited_host) = 0;
    // The last call for an uplink. Nothing touches the buffers that it was given from now on. The
    // reason completes "the aggregator at ADDRESS ...", as in "refuses: it is out of memory".
    virtual void on_closed(std::uint32_t uplink, std::string_view reason) = 0;

   protected:
    ~Listener() = default;
  };

  virtual ~Uplinks() = default;

  // Starts the next uplink: it connects, proves the secret, and sends the request. Any failure,
  // here or later, comes as on_closed.
  virtual void open(const Address& address, const Request& request) = 0;
  // A fragment or a ping, after the grant. The payload must stay as it is until the fragment's
  // result has come, or on_closed.
  virtual void send(std::uint32_t uplink, const Frame& frame, Bytes payload) = 0;
  // on_closed follows, unless it has come already.
  virtual void close(std::uint32_t uplink, std::string_view reason) = 0;
  virtual void poll(Listener& listener) = 0;
};

// Whether the other ranks of a host may be well although an uplink has closed with this reason.
// Such a reason is a refusal, or a lack in this process, and starts with one of these.
inline bool concerns_one_rank(std::string_view reason) {
  return reason.starts_with("refuses:") || reason.starts_with("cannot be used:") ||
         reason.starts_with("cannot be served");
}

// What the Uplinks of one endpoint share, such as the secret. It outlives them.
class Connector : NonMovable {
 public:
  virtual ~Connector() = default;
  // Throws Error if none could work, as without a secret.
  virtual std::unique_ptr<Uplinks> make_uplinks() = 0;
};

}  // namespace sharp::aggregation
