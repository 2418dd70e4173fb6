#include "aggregation/tcp_connection.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <span>
#include <system_error>
#include <utility>

#include "base/socket_options.hpp"

namespace sharp::aggregation {
namespace {

// What one advance() may read before other connections have their turn.
constexpr std::size_t kBytesInTurn = 1 * MiB;
constexpr int kReadsInTurn = 64;

constexpr std::size_t kFramesInWrite = 64;
// Of frames that are copied, and wait because the socket is full.
constexpr std::size_t kMostCopied = 64 * KiB;

constexpr int kTcpRtoMaxMs = 44;  // TCP_RTO_MAX_MS, of Linux 6.15.

constexpr bool is_lent(Kind kind) {
  return kind == Kind::fragment || kind == Kind::result;
}

// `number` is an errno value, or 0 at the end of the stream.
Error connection_failure(int number) {
  if (number == 0 || number == ECONNRESET || number == EPIPE) {
    return {Status::unreachable, "closed the connection"};
  }
  return {Status::unreachable, "cannot be reached any more: {}",
          std::generic_category().message(number)};
}

}  // namespace

TcpConnection::TcpConnection(Descriptor socket, Receiver& receiver)
    : socket_(std::in_place, std::move(socket)), decoder_(receiver) {
  set_socket_option(socket_->get(), IPPROTO_TCP, TCP_NODELAY, 1);
}

void TcpConnection::send(const Frame& frame, Bytes payload) {
  if (decoder_.is_stopped()) return;
  if (!is_lent(frame.kind) && copies_ >= kMostCopied) {
    throw Error(Status::exceeds_limit, "does not read the answers that it asks for");
  }
  enqueue(frame, payload);
  flush();
}

void TcpConnection::enqueue(const Frame& frame, Bytes payload) {
  if (2 * first_ >= queue_.size()) {
    queue_.erase(queue_.begin(), queue_.begin() + static_cast<std::ptrdiff_t>(first_));
    first_ = 0;
  }
  if (is_lent(frame.kind)) {
    queue_.push_back({frame, payload, {}});
  } else {
    queue_.push_back({frame, {}, {payload.begin(), payload.end()}});
    copies_ += sizeof frame + payload.size();
  }
  queue_.back().frame.size = static_cast<std::uint32_t>(payload.size());
}

void TcpConnection::flush() {
  // What the receiver sends from sent() leaves in the next round of the outer call.
  if (std::exchange(is_flushing_, true)) return;
  while (socket_ && !is_flushed() && !is_full_ && write_error_ == 0) write_some(socket_->get());
  is_flushing_ = false;
}

void TcpConnection::write_some(int fd) {
  std::array<iovec, 2 * kFramesInWrite> parts;  // NOLINT(*-member-init): as far as it is used.
  msghdr message{};
  message.msg_iov = parts.data();
  std::size_t total = 0;
  std::size_t skipped = written_;
  const std::size_t frames = std::min(queue_.size() - first_, kFramesInWrite);
  for (const Outgoing& each : std::span(queue_).subspan(first_, frames)) {
    for (Bytes part : {bytes_of(each.frame), each.payload()}) {
      const std::size_t gone = std::min(skipped, part.size());
      skipped -= gone;
      part = part.subspan(gone);
      if (part.empty()) continue;
      // NOLINTNEXTLINE(*-const-cast): iovec serves for reading too.
      parts[message.msg_iovlen++] = {const_cast<std::byte*>(part.data()), part.size()};
      total += part.size();
    }
  }

  const ssize_t written = ::sendmsg(fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
  if (written >= 0) {
    is_full_ = static_cast<std::size_t>(written) < total;
    retire(static_cast<std::size_t>(written));
  } else if (errno == EAGAIN) {
    is_full_ = true;
  } else if (errno != EINTR) {
    // The other end may have said why it closed, so advance() reads before it throws. The shutdown
    // makes epoll ask for that call, whatever the error was.
    write_error_ = errno;
    has_unread_ = true;
    ::shutdown(fd, SHUT_RDWR);
  }
}

void TcpConnection::retire(std::size_t written) {
  // The queue is up to date before the receiver hears, since it may send or end the connection.
  std::array<std::array<std::byte, sizeof(Frame)>, kFramesInWrite> heads;  // NOLINT(*-member-init)
  std::size_t count = 0;
  for (written_ += written; !is_flushed(); ++first_) {
    Outgoing& done = queue_[first_];
    const std::size_t size = sizeof(Frame) + done.frame.size;
    if (written_ < size) break;
    written_ -= size;
    if (is_lent(done.frame.kind)) {
      copy_bytes(heads[count++].data(), bytes_of(done.frame));
    } else {
      copies_ -= size;
    }
    done.copy = std::vector<std::byte>();
  }
  for (std::size_t i = 0; i < count && !decoder_.is_stopped(); ++i) {
    decoder_.receiver().sent(load<Frame>(heads[i].data()));
  }
}

void TcpConnection::advance() {
  constexpr std::uint32_t kHangUp = EPOLLRDHUP | EPOLLHUP | EPOLLERR;
  // Without word from epoll, anything may have happened.
  const std::uint32_t events = std::exchange(events_, std::nullopt).value_or(kHangUp);
  if ((events & (EPOLLOUT | kHangUp)) != 0) {
    is_full_ = false;
    flush();
  }
  if (has_unread_ || (events & (EPOLLIN | kHangUp)) != 0) {
    // After a short read, new data brings a new event. An end of the stream that was there already
    // does not, and shows only in one more read.
    receive(!has_unread_ && (events & kHangUp) == 0);
  }
}

void TcpConnection::receive(bool trusts_short_read) {
  is_paused_ = false;
  has_unread_ = true;
  std::size_t total = 0;
  for (int reads = 0; reads < kReadsInTurn && total < kBytesInTurn && !is_paused_; ++reads) {
    if (!socket_) return;
    const bool discards = decoder_.is_stopped();
    const auto [payload, head] = decoder_.space();
    std::array parts{iovec{payload.data(), payload.size()}, iovec{head.data(), head.size()}};
    msghdr message{};
    message.msg_iov = parts.data();
    message.msg_iovlen = parts.size();
    const ssize_t count = discards
                              ? ::recv(socket(), nullptr, kBytesInTurn, MSG_DONTWAIT | MSG_TRUNC)
                              : ::recvmsg(socket(), &message, MSG_DONTWAIT);
    if (count <= 0) {
      const int error = count < 0 ? errno : 0;
      if (error == EINTR) continue;
      if (write_error_ != 0) throw connection_failure(write_error_);
      if (error != EAGAIN) throw connection_failure(error);
      has_unread_ = false;
      return;
    }

    const auto size = static_cast<std::size_t>(count);
    total += size;
    if (discards) continue;
    decoder_.advance(size);
    if (trusts_short_read && size < payload.size() + head.size() && !is_paused_ &&
        write_error_ == 0) {
      has_unread_ = false;
      return;
    }
  }
}

bool TcpConnection::drain() {
  decoder_.stop();
  socket_.reset();
  queue_.clear();
  first_ = written_ = copies_ = 0;
  has_unread_ = false;
  return true;
}

void TcpConnection::end(std::string_view reason) {
  if (decoder_.is_stopped()) return;
  decoder_.stop();
  queue_.resize(first_ + (written_ > 0 ? 1 : 0));
  if (written_ > 0 && is_lent(queue_.back().frame.kind)) {
    Outgoing& begun = queue_.back();
    begun.copy.assign(begun.lent.begin(), begun.lent.end());
  }
  reason = reason.substr(0, kMostText);
  enqueue({.kind = Kind::end}, std::as_bytes(std::span(reason)));
  is_flushing_ = false;  // It stays set if the receiver has thrown from sent().
  flush();
}

void TcpConnection::keep_alive(Duration limit) {
  // Not TCP_USER_TIMEOUT, which also fails a connection whose window has been closed for so long.
  silence_limit_ = limit;
  const auto seconds = std::chrono::ceil<std::chrono::seconds>(limit).count();
  const auto probes = static_cast<int>(std::clamp<std::int64_t>(seconds - 1, 1, 127));
  start_keepalive(socket());
  set_socket_option(socket(), IPPROTO_TCP, TCP_KEEPCNT, probes);
  // An older kernel probes a closed window ever more rarely, at last every two minutes.
  set_socket_option(socket(), IPPROTO_TCP, kTcpRtoMaxMs, std::max(probes / 2, 1) * 1000);
}

bool TcpConnection::is_cut_off(Time now) {
  tcp_info info{};
  socklen_t size = sizeof info;
  if (::getsockopt(socket(), IPPROTO_TCP, TCP_INFO, &info, &size) != 0) return false;

  // Silence alone proves nothing, since the kernel may not have asked for minutes. Nor does one
  // probe, which may have been lost, or a question whose answer is still under way.
  const std::uint32_t silent_ms = std::min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv);
  const bool is_unanswered =
      info.tcpi_probes >= 2 || (info.tcpi_unacked > 0 && info.tcpi_last_data_sent <= silent_ms);
  const Duration silence = std::chrono::milliseconds(silent_ms);
  if (!is_unanswered || (unanswered_since_ && *unanswered_since_ < now - silence)) {
    unanswered_since_.reset();
  }
  if (!is_unanswered) return false;
  if (!unanswered_since_) unanswered_since_ = now;
  return silence >= silence_limit_ && now - *unanswered_since_ >= silence_limit_ / 4;
}

}  // namespace sharp::aggregation
