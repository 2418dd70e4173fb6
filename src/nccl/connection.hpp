#pragma once

#include <deque>
#include <exception>
#include <memory>
#include <optional>

#include "base/bytes.hpp"
#include "base/pool.hpp"
#include "nccl/endpoint.hpp"
#include "nccl/endpoints.hpp"
#include "nccl/set_up.hpp"

// The net plugin: one-way connections, whose messages arrive in order.
//
// A sender sends `connect` to a listener, which creates a receiver that replies with `accept`. Data
// is tagged with the receiver's ID and the message's number. A sender may be one credit window
// ahead of the posted receives, which bounds what the inner provider must buffer. It requests
// credit only once it has to wait, so it never leaves a control message unread, which would reset
// its socket when that closes.
//
// Public calls take the endpoint's mutex, and none blocks but releasing and closing.
namespace sharp::nccl {

class Connection;

struct Transfer {
  client::Completion completion;
  Connection* connection = nullptr;  // Null while it is free.
  std::size_t size = 0;              // Of the buffer.
  const void* region = nullptr;
};

class Connection : public ControlHandler {
 public:
  // Returns the message's size once it has completed, and then frees the transfer. Throws.
  std::optional<std::size_t> test(Transfer& transfer);

  // Ends the transfers that use a region, which NCCL is about to free. When NCCL aborts, it does so
  // before it closes the connection. If a transfer cannot be ended, the endpoint halts.
  void release(const void* region) noexcept;

 protected:
  static constexpr std::uint32_t kWindow = 256;

  // With the endpoint's mutex held.
  Connection(std::shared_ptr<Endpoint> endpoint, const Address& remote, std::uint32_t remote_id);

  // These need the mutex too.
  void poll();
  void queue_control(ControlMessage::Kind kind, std::uint32_t limit);
  bool has_sent_control() const { return !queued_ && !is_in_flight(contexts_->control); }
  // Null if the provider is busy. `call` gets the tag and the context.
  template <class Call>
  Transfer* post(std::uint32_t receiver, std::size_t size, const void* region, const char* name,
                 Call call);
  std::uint32_t count_canceled();
  // Like release() for all transfers, and also stops the delivery of control messages.
  void detach(std::unique_lock<std::mutex>& lock) noexcept;

  virtual bool is_receiver() const = 0;

  std::shared_ptr<Endpoint> endpoint_;  // NOLINTBEGIN(readability-identifier-naming)
  fi_addr_t remote_;
  std::uint32_t remote_id_;
  std::uint32_t id_;
  std::uint32_t posted_ = 0;  // NOLINTEND(readability-identifier-naming)

 private:
  struct Contexts {
    Pool<Transfer> transfers;
    Transfer control;
    ControlMessage control_buffer;
  };

  static bool is_in_flight(const Transfer& transfer) {
    return transfer.connection != nullptr && !transfer.completion.is_done();
  }
  void send_control();
  template <class Which>
  void end_transfers(std::unique_lock<std::mutex>& lock, Which which) noexcept;

  std::shared_ptr<Contexts> contexts_ = std::make_shared<Contexts>();
  std::optional<ControlMessage> queued_;
};

class Sender final : public Connection {
 public:
  static std::unique_ptr<Sender> connect(Endpoints& endpoints, const Device& device,
                                         const Handle& handle);
  Sender(Endpoints& endpoints, std::shared_ptr<Endpoint> endpoint, const Handle& handle);
  ~Sender() override;

  // Throws Failure once the listener has had set_up_limit() to answer.
  bool is_connected();
  // Null if NCCL should try again.
  Transfer* send(Bytes data, const void* region);

 private:
  void on_control(const ControlMessage& control) override;
  bool is_receiver() const override { return false; }

  Endpoints* endpoints_;
  Address address_;
  client::Deadline deadline_{set_up_limit()};
  bool is_accepted_ = false;
  bool has_requested_credit_ = false;
  std::uint32_t limit_ = 0;
};

class Receiver final : public Connection {
 public:
  Receiver(std::shared_ptr<Endpoint> endpoint, const ControlMessage& request);
  ~Receiver() override;

  // With the endpoint's mutex held.
  bool is_connected();
  // Null if NCCL should try again.
  Transfer* receive(MutableBytes buffer, const void* region);

 private:
  void on_control(const ControlMessage& control) override;
  bool is_receiver() const override { return true; }
  void grant_if_requested();

  bool is_credit_requested_ = false;
  std::optional<std::uint32_t> sent_;  // The total, known once the sender has closed.
  std::uint32_t limit_ = kWindow;
};

class Listener final : public ControlHandler {
 public:
  explicit Listener(std::shared_ptr<Endpoint> endpoint);
  ~Listener() override;

  Handle handle() const { return {.listener = id_, .address = endpoint_->address()}; }
  // Null if NCCL should try again.
  std::unique_ptr<Receiver> accept();
  // Answers a sender before NCCL asks. The next accept() gives the receiver, or the failure.
  void answer_early() noexcept;

 private:
  void on_control(const ControlMessage& control) override;
  // With the endpoint's mutex held. Returns true once `accepting_` has sent its reply.
  bool answer();

  std::shared_ptr<Endpoint> endpoint_;
  std::uint32_t id_ = 0;
  std::deque<ControlMessage> requests_;
  std::unique_ptr<Receiver> accepting_;
  std::exception_ptr failure_;
};

}  // namespace sharp::nccl
