#include "tools/aggregator/scripted_host.hpp"

#include <fmt/core.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <utility>

#include "reduce/pair_kernels.hpp"

namespace sharp::test {

using aggregation::Frame;
using aggregation::Kind;

namespace {

Descriptor connect_to(const SocketAddress& address) {
  Descriptor socket(::socket(address.family(), SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (::connect(socket.get(), address.get(), address.size()) != 0) {
    throw system_error("connect", errno);
  }
  return socket;
}

}  // namespace

ScriptedHost::ScriptedHost(const SocketAddress& aggregator, const aggregation::Secret* secret)
    : connection_(connect_to(aggregator), *this) {
  if (secret != nullptr) handshake_.emplace(*secret).start(connection_);
}

void ScriptedHost::send(const Frame& frame, Data payload) {
  outbox_.push_back({frame, std::move(payload)});
  flush();
}

void ScriptedHost::open(const aggregation::Request& request) {
  const Bytes bytes = bytes_of(request);
  send({.kind = Kind::open}, {bytes.begin(), bytes.end()});
}

void ScriptedHost::send_raw(Bytes bytes) const {
  ::send(socket(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
}

void ScriptedHost::advance() {
  if (ending) return;
  try {
    connection_.advance();
    flush();
  } catch (const Error& failure) {
    if (!ending) ending = failure.what();
  }
  if (ending) connection_.drain();
}

void ScriptedHost::flush() {
  if (ending || (handshake_ && !handshake_->is_done())) return;
  for (; given_ < outbox_.size(); ++given_) {
    connection_.send(outbox_[given_].frame, outbox_[given_].payload);
  }
  if (!connection_.is_flushed()) return;
  outbox_.clear();
  given_ = 0;
}

MutableBytes ScriptedHost::place(const Frame& frame) {
  if (handshake_ && !handshake_->is_done()) return handshake_->place(frame);
  inbox_.resize(frame.size);
  return inbox_;
}

void ScriptedHost::arrived(const Frame& frame) {
  if (handshake_ && !handshake_->is_done()) return handshake_->arrived(frame, connection_);
  const auto text = [&] {
    return std::string(reinterpret_cast<const char*>(inbox_.data()), inbox_.size());
  };
  if (frame.kind == Kind::grant) grant = load<aggregation::Grant>(inbox_.data());
  if (frame.kind == Kind::result) results.push_back({frame, std::exchange(inbox_, {})});
  if (frame.kind == Kind::pong) pong = frame.number;
  if (frame.kind == Kind::report) report = text();
  if (frame.kind == Kind::end) ending = text();
}

aggregation::Request request_of(std::uint64_t job, Rank host, Rank hosts) {
  aggregation::Request request{.job = {job, ~job},
                               .group = 7,
                               .hosts = hosts,
                               .ranks = 2 * hosts,
                               .fragment_size = 64 * KiB,
                               .window = 4,
                               .host = host,
                               .rank = 2 * host};
  fmt::format("node{}", host).copy(request.host_name.data(), request.host_name.size());
  return request;
}

Data expected_result(const Frame& frame, std::vector<Data> operands) {
  const auto hosts = static_cast<Rank>(operands.size());
  return operands[fold(frame.order, hosts, frame.first, [&](Rank left, Rank right) {
    const std::array both{operands[left], operands[right]};
    if (frame.op < ReduceOp::minloc) {
      operands[left] = reference_reduce(frame.type, frame.op, both);
    } else {
      const PairKernel pair = find_pair_kernel(frame.type, frame.op);
      pair.kernel(operands[left].data(), std::array{both[0].data(), both[1].data()},
                  both[0].size() / pair.element_size, nullptr);
    }
  })];
}

}  // namespace sharp::test
