#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <optional>

#include "aggregation/connection.hpp"
#include "aggregation/verbs_pool.hpp"
#include "aggregation/verbs_wire.hpp"

namespace sharp::aggregation {

// A connection whose fragments and results are RDMA writes. All frames stay on the TCP connection
// that it wraps: see verbs_wire.hpp. It is the same at both ends, and trusts nothing that it reads.
//
// A device gives no event to wait for, so it needs polling while a transfer is under way. If none
// moves for a few milliseconds it sends a probe, and needs no polling until the other end speaks.
// So a peer that is stopped costs no processor time, and is never given up. One that answers probes
// while nothing moves for the pool's time-out has no working path, and the connection fails.
class VerbsConnection final : public Connection, private Connection::Receiver {
 public:
  using Receiver = Connection::Receiver;

  // An aggregator makes it just after it has sent a Grant with `by_verbs`, and a host as that
  // arrives. `tcp` must hand all later frames to tcp_receiver(), and `receiver` then gets them from
  // here. Then call advance(), unless `tcp` is in the middle of its own.
  VerbsConnection(VerbsPool& pool, std::unique_ptr<Connection> tcp, Receiver& receiver);
  ~VerbsConnection() override { end_transfers(); }

  Receiver& tcp_receiver() { return *this; }

  void send(const Frame& frame, Bytes payload) override;
  void advance() override;
  void note_events(std::uint32_t events) override { tcp_->note_events(events); }
  int socket() const override { return tcp_->socket(); }
  bool needs_polling() const override;
  bool drain() override;
  // The half of drain() that leaves `tcp` open, for a last word. Once it returns, no device touches
  // the buffers. It waits for the local device alone. The receiver may call it, and drain().
  void end_transfers();

 private:
  struct Transfer {
    Frame frame{};
    std::uint64_t number = 0;
    Completion completion{};
    Bytes payload{};                // Outgoing.
    ClearToSend cts{};              // Outgoing.
    std::uint64_t peer_received{};  // Incoming: see Announcement.
  };
  using Transfers = std::list<Transfer>;

  MutableBytes place(const Frame& frame) override;
  void arrived(const Frame& frame) override;
  void on_lane_frame(LaneStep step, Bytes payload);
  void on_announcement(const Announcement& announcement);
  void on_clearance(const Clearance& clearance);
  void on_alive();

  Transfer& add(Transfers& to);
  std::optional<Transfer> take_ended(Transfers& from);
  void send_step(LaneStep step, Bytes payload = {});
  void start_writes();
  void finish_writes();
  void expose_buffers();
  void finish_receives();
  bool has_ended() const { return setup_->connection == nullptr; }
  bool has_device_work() const;
  void watch_progress();

  VerbsPool* pool_;
  std::unique_ptr<Connection> tcp_;
  Receiver* receiver_;
  VerbsPool::SetupLink* setup_;
  Link* link_ = nullptr;  // Null before the peer's hello, and after the end.
  std::array<std::byte, kMostLanePayload> lane_payload_{};

  // A transfer moves through the lists of its direction. Each is in the order of the numbers.
  Transfers announced_, cleared_, writing_;  // Outgoing.
  Transfers offered_, exposed_;              // Incoming.
  Transfers spare_;                          // So that the steady state does not allocate.
  std::uint64_t next_outgoing_ = 0;
  std::uint64_t next_incoming_ = 0;
  std::uint64_t received_ = 0;  // See Announcement.

  std::optional<Time> still_since_;  // The latest progress, or the latest answer to a probe.
  Duration stalled_{};               // Before that, with both ends polling.
  bool is_probing_ = false;
  bool is_asleep_ = false;
};

}  // namespace sharp::aggregation
