#include "nccl/connection.hpp"

#include <fmt/core.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>

#include <thread>
#include <utility>

namespace sharp::nccl {

using client::Clock;
using namespace std::chrono_literals;

Connection::Connection(std::shared_ptr<Endpoint> endpoint, const Address& remote,
                       std::uint32_t remote_party)
    : endpoint_(std::move(endpoint)),
      remote_(endpoint_->resolve(remote)),
      remote_party_(remote_party) {
  party_ = endpoint_->add(*this);
}

void Connection::say(Note::Kind kind, std::uint32_t limit) {
  unsaid_ = {kind, remote_party_, party_, limit, endpoint_->address()};
}

void Connection::send_note() {
  auto& [transfers, note, text] = *contexts_;
  if (is_in_flight(note)) return;
  if (note.connection != nullptr) note.completion.throw_if_failed();
  if (!unsaid_) return;
  text = *unsaid_;
  note.connection = nullptr;
  note.completion.reset();
  const ssize_t result =
      fi_send(endpoint_->get(), &text, sizeof text, nullptr, remote_, note.completion.context());
  if (result == -FI_EAGAIN) return;
  client::check(result, "fi_send");
  note.connection = this;
  unsaid_.reset();
}

void Connection::poll() {
  endpoint_->poll();
  send_note();
}

template <class Call>
Transfer* Connection::post(std::uint32_t receiver, std::size_t size, const void* region,
                           const char* name, Call call) {
  Transfer& transfer = contexts_->transfers.take();
  transfer.completion.reset();
  const ssize_t result = call(tag_of(receiver, posted_), transfer.completion.context());
  if (result != 0) {
    contexts_->transfers.give_back(transfer);
    if (result != -FI_EAGAIN) client::check(result, name);
    poll();
    return nullptr;
  }
  ++posted_;
  transfer.connection = this;
  transfer.size = size;
  transfer.region = region;
  return &transfer;
}

std::optional<std::size_t> Connection::test(Transfer& transfer) {
  const std::scoped_lock lock(endpoint_->mutex());
  if (!transfer.completion.is_done()) poll();
  if (!transfer.completion.is_done()) return std::nullopt;
  if (transfer.completion.error() == FI_ETRUNC) {
    throw Failure(Result::invalid_argument,
                  fmt::format("a message is longer than the {} bytes posted for it; the ranks may "
                              "differ in a call's size, or in their NCCL_ settings",
                              transfer.size));
  }
  transfer.completion.throw_if_failed();
  transfer.connection = nullptr;
  contexts_->transfers.give_back(transfer);
  return is_receiver() ? transfer.completion.size() : transfer.size;
}

std::uint32_t Connection::count_canceled() {
  std::uint32_t canceled = 0;
  contexts_->transfers.for_each([&](const Transfer& transfer) {
    if (transfer.connection != nullptr && transfer.completion.error() == FI_ECANCELED) ++canceled;
  });
  return canceled;
}

// A send cannot be canceled, nor can a receive whose message has begun. Both end soon if the other
// side is running, and a receiver waits the longer since more depends on its endpoint.
template <class Which>
void Connection::end_transfers(std::unique_lock<std::mutex>& lock, Which which) noexcept {
  const auto for_each_in_flight = [&](auto visit) {
    contexts_->transfers.for_each([&](Transfer& transfer) {
      if (is_in_flight(transfer) && which(transfer)) visit(transfer);
    });
  };
  const auto have_ended = [&] {
    bool found = false;
    for_each_in_flight([&](const Transfer&) { found = true; });
    return !found;
  };
  const auto poll_and_yield = [&] {
    endpoint_->poll();
    lock.unlock();
    std::this_thread::yield();
    lock.lock();
  };
  if (endpoint_->has_halted()) return;
  guarded([&] {
    for_each_in_flight([&](Transfer& transfer) {
      if (is_receiver()) fi_cancel(&endpoint_->get()->fid, transfer.completion.context());
    });
    client::poll_until(have_ended, poll_and_yield, client::Deadline(is_receiver() ? 5s : 1s));
  });
  if (!have_ended()) endpoint_->halt();
}

void Connection::release(const void* region) noexcept {
  std::unique_lock lock(endpoint_->mutex());
  end_transfers(lock, [&](const Transfer& transfer) { return transfer.region == region; });
}

void Connection::leave(std::unique_lock<std::mutex>& lock) noexcept {
  end_transfers(lock, [](const Transfer&) { return true; });
  endpoint_->remove(party_);
  if (is_in_flight(contexts_->note) &&
      guarded([&] { endpoint_->keep(contexts_); }) != Result::success) {
    endpoint_->halt();
  }
}

std::unique_ptr<Sender> Sender::connect(Endpoints& endpoints, const Device& device,
                                        const Handle& handle) {
  const std::shared_ptr<Endpoint> endpoint = endpoints.connect(device, handle.address);
  const std::scoped_lock lock(endpoint->mutex());
  return std::make_unique<Sender>(endpoints, endpoint, handle);
}

Sender::Sender(Endpoints& endpoints, std::shared_ptr<Endpoint> endpoint, const Handle& handle)
    : Connection(std::move(endpoint), handle.address, handle.listener),
      endpoints_(&endpoints),
      address_(handle.address),
      warning_time_(Clock::now() + 1min) {
  say(Note::Kind::hello, 0);
}

Sender::~Sender() {
  std::unique_lock lock(endpoint_->mutex());
  leave(lock);
  if (is_welcome_ && !endpoint_->has_halted()) {
    // If it is lost, the other side only keeps a Drain.
    const Note goodbye{Note::Kind::goodbye, remote_party_, party_, posted_};
    guarded([&] { fi_inject(endpoint_->get(), &goodbye, sizeof goodbye, remote_); });
  }
  lock.unlock();
  endpoints_->disconnect(*endpoint_, address_);
}

void Sender::on_note(const Note& note) {
  if (note.kind == Note::Kind::welcome && !is_welcome_) {
    is_welcome_ = true;
    remote_party_ = note.from;
  } else if (note.kind != Note::Kind::grant) {
    return;
  }
  limit_ = note.limit;
  has_asked_ = false;
}

bool Sender::is_connected() {
  const std::scoped_lock lock(endpoint_->mutex());
  poll();
  if (!is_welcome_ && warning_time_ && Clock::now() > *warning_time_) {
    warning_time_.reset();
    log(LogLevel::warn,
        "a listener has not answered for a minute; if its rank is running, check FI_SHARP_IFACE");
  }
  return is_welcome_;
}

Transfer* Sender::send(Bytes data, const void* region) {
  const std::scoped_lock lock(endpoint_->mutex());
  if (posted_ == limit_) {
    if (!std::exchange(has_asked_, true)) say(Note::Kind::ask, limit_);
    poll();
    if (posted_ == limit_) return nullptr;
  }
  fid_ep* ep = endpoint_->get();
  return post(remote_party_, data.size(), region, "fi_tsend",
              [&](std::uint64_t tag, void* context) {
                return fi_tsend(ep, data.data(), data.size(), nullptr, remote_, tag, context);
              });
}

Receiver::Receiver(std::shared_ptr<Endpoint> endpoint, const Note& hello)
    : Connection(std::move(endpoint), hello.address, hello.from) {
  say(Note::Kind::welcome, limit_);
}

Receiver::~Receiver() {
  std::unique_lock lock(endpoint_->mutex());
  leave(lock);
  guarded([&] { endpoint_->drain(party_, posted_ - count_canceled(), sent_); });
}

bool Receiver::is_connected() {
  poll();
  return has_said_all();
}

void Receiver::on_note(const Note& note) {
  if (note.kind == Note::Kind::goodbye) sent_ = note.limit;
  if (note.kind != Note::Kind::ask) return;
  is_asked_ = true;
  grant_if_asked();
}

// Not for less than half a window, which would have the sender wait for every message.
void Receiver::grant_if_asked() {
  if (!is_asked_ || posted_ + kWindow - limit_ < kWindow / 2) return;
  is_asked_ = false;
  limit_ = posted_ + kWindow;
  say(Note::Kind::grant, limit_);
}

Transfer* Receiver::receive(MutableBytes buffer, const void* region) {
  const std::scoped_lock lock(endpoint_->mutex());
  fid_ep* ep = endpoint_->get();
  Transfer* transfer =
      post(party_, buffer.size(), region, "fi_trecv", [&](std::uint64_t tag, void* context) {
        return fi_trecv(ep, buffer.data(), buffer.size(), nullptr, FI_ADDR_UNSPEC, tag, 0, context);
      });
  grant_if_asked();
  return transfer;
}

Listener::Listener(std::shared_ptr<Endpoint> endpoint) : endpoint_(std::move(endpoint)) {
  const std::scoped_lock lock(endpoint_->mutex());
  party_ = endpoint_->add(*this);
}

Listener::~Listener() {
  const std::scoped_lock lock(endpoint_->mutex());
  endpoint_->remove(party_);
}

void Listener::on_note(const Note& note) {
  if (note.kind == Note::Kind::hello) hellos_.push_back(note);
}

std::unique_ptr<Receiver> Listener::accept() {
  const std::scoped_lock lock(endpoint_->mutex());
  if (!welcoming_) {
    endpoint_->poll();
    if (hellos_.empty()) return nullptr;
    const Note hello = hellos_.front();
    hellos_.pop_front();
    welcoming_ = std::make_unique<Receiver>(endpoint_, hello);
  }
  return welcoming_->is_connected() ? std::move(welcoming_) : nullptr;
}

}  // namespace sharp::nccl
