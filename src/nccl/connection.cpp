#include "nccl/connection.hpp"

#include <fmt/core.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>

#include <thread>
#include <utility>

namespace sharp::nccl {

using namespace std::chrono_literals;

Connection::Connection(std::shared_ptr<Endpoint> endpoint, const Address& remote,
                       std::uint32_t remote_id)
    : endpoint_(std::move(endpoint)), remote_(endpoint_->resolve(remote)), remote_id_(remote_id) {
  id_ = endpoint_->add(*this);
}

void Connection::queue_control(ControlMessage::Kind kind, std::uint32_t limit) {
  queued_ = {kind, remote_id_, id_, limit, endpoint_->address()};
}

void Connection::send_control() {
  auto& [transfers, control, text] = *contexts_;
  if (is_in_flight(control)) return;
  if (control.connection != nullptr) control.completion.throw_if_failed();
  if (!queued_) return;
  text = *queued_;
  control.connection = nullptr;
  control.completion.reset();
  const ssize_t result =
      fi_send(endpoint_->get(), &text, sizeof text, nullptr, remote_, control.completion.context());
  if (result == -FI_EAGAIN) return;
  client::check(result, "fi_send");
  control.connection = this;
  queued_.reset();
}

void Connection::poll() {
  endpoint_->poll();
  send_control();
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
// side is running. A receiver waits longer before it halts its endpoint, since all receivers on the
// device share that.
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

void Connection::detach(std::unique_lock<std::mutex>& lock) noexcept {
  end_transfers(lock, [](const Transfer&) { return true; });
  endpoint_->remove(id_);
  if (is_in_flight(contexts_->control) &&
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
      address_(handle.address) {
  queue_control(ControlMessage::Kind::connect, 0);
}

Sender::~Sender() {
  std::unique_lock lock(endpoint_->mutex());
  detach(lock);
  if (is_accepted_ && !endpoint_->has_halted()) {
    // If this is lost, the only cost is that the other side keeps a Drain.
    const ControlMessage message{ControlMessage::Kind::disconnect, remote_id_, id_, posted_};
    guarded([&] { fi_inject(endpoint_->get(), &message, sizeof message, remote_); });
  }
  lock.unlock();
  endpoints_->disconnect(*endpoint_, address_);
}

void Sender::on_control(const ControlMessage& control) {
  if (control.kind == ControlMessage::Kind::accept && !is_accepted_) {
    is_accepted_ = true;
    remote_id_ = control.from;
  } else if (control.kind != ControlMessage::Kind::credit_grant) {
    return;
  }
  limit_ = control.limit;
  has_requested_credit_ = false;
}

bool Sender::is_connected() {
  const std::scoped_lock lock(endpoint_->mutex());
  try {
    poll();
    if (!is_accepted_ && deadline_.has_passed()) throw_timed_out(set_up_limit());
  } catch (const std::exception& cause) {
    throw_not_connected(endpoint_->client(), address_.text(endpoint_->client()), cause);
  }
  return is_accepted_;
}

Transfer* Sender::send(Bytes data, const void* region) {
  const std::scoped_lock lock(endpoint_->mutex());
  if (posted_ == limit_) {
    if (!std::exchange(has_requested_credit_, true)) {
      queue_control(ControlMessage::Kind::credit_request, limit_);
    }
    poll();
    if (posted_ == limit_) return nullptr;
  }
  fid_ep* ep = endpoint_->get();
  return post(remote_id_, data.size(), region, "fi_tsend", [&](std::uint64_t tag, void* context) {
    return fi_tsend(ep, data.data(), data.size(), nullptr, remote_, tag, context);
  });
}

Receiver::Receiver(std::shared_ptr<Endpoint> endpoint, const ControlMessage& request)
    : Connection(std::move(endpoint), request.address, request.from) {
  queue_control(ControlMessage::Kind::accept, limit_);
}

Receiver::~Receiver() {
  std::unique_lock lock(endpoint_->mutex());
  detach(lock);
  guarded([&] { endpoint_->drain(id_, posted_ - count_canceled(), sent_); });
}

bool Receiver::is_connected() {
  poll();
  return has_sent_control();
}

void Receiver::on_control(const ControlMessage& control) {
  if (control.kind == ControlMessage::Kind::disconnect) sent_ = control.limit;
  if (control.kind != ControlMessage::Kind::credit_request) return;
  is_credit_requested_ = true;
  grant_if_requested();
}

// A grant is at least half a window. Smaller ones would make the sender wait for every message.
void Receiver::grant_if_requested() {
  if (!is_credit_requested_ || posted_ + kWindow - limit_ < kWindow / 2) return;
  is_credit_requested_ = false;
  limit_ = posted_ + kWindow;
  queue_control(ControlMessage::Kind::credit_grant, limit_);
}

Transfer* Receiver::receive(MutableBytes buffer, const void* region) {
  const std::scoped_lock lock(endpoint_->mutex());
  fid_ep* ep = endpoint_->get();
  Transfer* transfer =
      post(id_, buffer.size(), region, "fi_trecv", [&](std::uint64_t tag, void* context) {
        return fi_trecv(ep, buffer.data(), buffer.size(), nullptr, FI_ADDR_UNSPEC, tag, 0, context);
      });
  grant_if_requested();
  return transfer;
}

Listener::Listener(std::shared_ptr<Endpoint> endpoint) : endpoint_(std::move(endpoint)) {
  const std::scoped_lock lock(endpoint_->mutex());
  id_ = endpoint_->add(*this);
}

Listener::~Listener() {
  const std::scoped_lock lock(endpoint_->mutex());
  endpoint_->remove(id_);
}

void Listener::on_control(const ControlMessage& control) {
  if (control.kind == ControlMessage::Kind::connect) requests_.push_back(control);
}

bool Listener::answer() {
  if (!accepting_) {
    endpoint_->poll();
    if (requests_.empty()) return false;
    accepting_ = std::make_unique<Receiver>(endpoint_, requests_.front());
    requests_.pop_front();
  }
  return accepting_->is_connected();
}

void Listener::answer_early() noexcept {
  const std::scoped_lock lock(endpoint_->mutex());
  try {
    if (!failure_) answer();
  } catch (const std::exception&) {
    failure_ = std::current_exception();
  }
}

std::unique_ptr<Receiver> Listener::accept() {
  const std::scoped_lock lock(endpoint_->mutex());
  if (failure_) std::rethrow_exception(failure_);
  return answer() ? std::move(accepting_) : nullptr;
}

}  // namespace sharp::nccl
