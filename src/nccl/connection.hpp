#pragma once

#include <chrono>
#include <deque>
#include <memory>
#include <optional>

#include "base/bytes.hpp"
#include "base/pool.hpp"
#include "nccl/endpoint.hpp"
#include "nccl/endpoints.hpp"

// The net half: one-way connections, whose messages arrive in order.
//
// A sender says hello to a listener, which makes a receiver to welcome it. Data is tagged with that
// receiver's number and the message's own. A sender may be a window ahead of the receives that have
// been posted, which bounds what the inner provider has to hold. It asks for more only once it has
// to wait, so it leaves no note unread, which would reset its socket when that closes.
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

class Connection : public Party {
 public:
  // The message's size, once it has gone or come. The transfer is then no more. Throws Failure.
  std::optional<std::size_t> test(Transfer& transfer);

  // Ends the transfers that use a region, which NCCL frees next: when it aborts, that comes before
  // it closes the connection. If one cannot be ended, the endpoint halts.
  void release(const void* region) noexcept;

 protected:
  static constexpr std::uint32_t kWindow = 256;

  // With the endpoint's mutex held.
  Connection(std::shared_ptr<Endpoint> endpoint, const Address& remote, std::uint32_t remote_party);

  // These need the mutex too.
  void poll();
  void say(Note::Kind kind, std::uint32_t limit);
  bool has_said_all() const { return !unsaid_ && !is_in_flight(contexts_->note); }
  // Null if the provider is busy. `call` gets the tag and the context.
  template <class Call>
  Transfer* post(std::uint32_t receiver, std::size_t size, const void* region, const char* name,
                 Call call);
  std::uint32_t count_canceled();
  // As release(), for everything, and no more notes come.
  void leave(std::unique_lock<std::mutex>& lock) noexcept;

  virtual bool is_receiver() const = 0;

  std::shared_ptr<Endpoint> endpoint_;  // NOLINTBEGIN(readability-identifier-naming)
  fi_addr_t remote_;
  std::uint32_t remote_party_;
  std::uint32_t party_;
  std::uint32_t posted_ = 0;  // NOLINTEND(readability-identifier-naming)

 private:
  struct Contexts {
    Pool<Transfer> transfers;
    Transfer note;
    Note note_text;
  };

  static bool is_in_flight(const Transfer& transfer) {
    return transfer.connection != nullptr && !transfer.completion.is_done();
  }
  void send_note();
  template <class Which>
  void end_transfers(std::unique_lock<std::mutex>& lock, Which which) noexcept;

  std::shared_ptr<Contexts> contexts_ = std::make_shared<Contexts>();
  std::optional<Note> unsaid_;
};

class Sender final : public Connection {
 public:
  static std::unique_ptr<Sender> connect(Endpoints& endpoints, const Device& device,
                                         const Handle& handle);
  Sender(Endpoints& endpoints, std::shared_ptr<Endpoint> endpoint, const Handle& handle);
  ~Sender() override;

  bool is_connected();
  // Null if NCCL should try again.
  Transfer* send(Bytes data, const void* region);

 private:
  void on_note(const Note& note) override;
  bool is_receiver() const override { return false; }

  Endpoints* endpoints_;
  Address address_;
  std::optional<std::chrono::steady_clock::time_point> warning_time_;
  bool is_welcome_ = false;
  bool has_asked_ = false;
  std::uint32_t limit_ = 0;
};

class Receiver final : public Connection {
 public:
  Receiver(std::shared_ptr<Endpoint> endpoint, const Note& hello);
  ~Receiver() override;

  // With the endpoint's mutex held.
  bool is_connected();
  // Null if NCCL should try again.
  Transfer* receive(MutableBytes buffer, const void* region);

 private:
  void on_note(const Note& note) override;
  bool is_receiver() const override { return true; }
  void grant_if_asked();

  bool is_asked_ = false;
  std::optional<std::uint32_t> sent_;  // In all, once the sender has closed.
  std::uint32_t limit_ = kWindow;
};

class Listener final : public Party {
 public:
  explicit Listener(std::shared_ptr<Endpoint> endpoint);
  ~Listener() override;

  Handle handle() const { return {.listener = party_, .address = endpoint_->address()}; }
  // Null if NCCL should try again.
  std::unique_ptr<Receiver> accept();

 private:
  void on_note(const Note& note) override;

  std::shared_ptr<Endpoint> endpoint_;
  std::uint32_t party_ = 0;
  std::deque<Note> hellos_;
  std::unique_ptr<Receiver> welcoming_;
};

}  // namespace sharp::nccl
