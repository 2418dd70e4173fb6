#include "tools/aggregator/applicant.hpp"

#include <span>

#include "base/socket_address.hpp"

namespace sharp::aggregator {

using aggregation::Frame;
using aggregation::Kind;

namespace {

std::string describe_far_end(int socket) {
  const auto address = SocketAddress::far_end_of(socket);
  return address ? address->host_text() : "an unknown address";
}

}  // namespace

Applicant::Applicant(Descriptor socket, const aggregation::Secret& secret, Time now)
    : peer_(describe_far_end(socket.get())),
      since_(now),
      connection_(std::make_unique<aggregation::TcpConnection>(std::move(socket),
                                                               static_cast<Receiver&>(*this))),
      handshake_(secret) {}

void Applicant::on_events(std::uint32_t events) {
  if (state_ == State::failed || state_ == State::wants_session) return;
  try {
    connection_->note_events(events);
    connection_->advance();
  } catch (const Error& error) {
    fail(error.what());
  }
}

void Applicant::send_report(const std::string& json) {
  if (json.size() > aggregation::most_payload(Kind::report)) {
    return fail("its report is too long to send");
  }
  try {
    connection_->send({.kind = Kind::report, .size = static_cast<std::uint32_t>(json.size())},
                      std::as_bytes(std::span(json)));
    state_ = State::has_report;
  } catch (const Error& error) {
    fail(error.what());
  }
}

void Applicant::fail(std::string reason) {
  state_ = State::failed;
  failure_ = std::move(reason);
}

MutableBytes Applicant::place(const Frame& frame) {
  if (!handshake_.is_done()) return handshake_.place(frame);
  if (state_ != State::talking) {
    throw Error(Status::invalid, "a frame came before the request had been answered");
  }
  if (frame.kind == Kind::status) return {};
  if (frame.kind != Kind::open || frame.size != sizeof request_) {
    throw Error(Status::invalid, "a frame of kind {} and {} bytes is not a request",
                static_cast<int>(frame.kind), frame.size);
  }
  return std::as_writable_bytes(std::span(&request_, 1));
}

void Applicant::arrived(const Frame& frame) {
  if (!handshake_.is_done()) return handshake_.arrived(frame, *connection_);
  has_asked_for_status_ = frame.kind == Kind::status;
  state_ = has_asked_for_status_ ? State::wants_status : State::wants_session;
  if (!has_asked_for_status_) connection_->pause();
}

}  // namespace sharp::aggregator
