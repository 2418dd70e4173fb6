#include "tools/aggregator/host_link.hpp"

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include <chrono>
#include <utility>

namespace sharp::aggregator {
namespace {

// With the interval between checks, the other hosts learn of it within about 5 s.
constexpr std::chrono::seconds kSilenceLimit{4};

// Lends a connection to a VerbsConnection, which would otherwise close it before the host has been
// told why.
class LentConnection final : public aggregation::Connection {
 public:
  explicit LentConnection(Connection& lent) : lent_(&lent) {}

  void send(const aggregation::Frame& frame, Bytes payload) override {
    lent_->send(frame, payload);
  }
  void advance() override { lent_->advance(); }
  int socket() const override { return lent_->socket(); }
  bool needs_polling() const override { return lent_->needs_polling(); }
  bool drain() override { return true; }  // It has been given no buffer to keep.

 private:
  Connection* lent_;
};

}  // namespace

HostLink::HostLink(std::unique_ptr<aggregation::TcpConnection> tcp, Receiver& receiver)
    : tcp_(std::move(tcp)), connection_(tcp_.get()) {
  tcp_->set_receiver(receiver);
  tcp_->keep_alive(kSilenceLimit);
}

void HostLink::use_verbs(aggregation::VerbsPool& pool, Receiver& receiver) {
  connection_ = &verbs_.emplace(pool, std::make_unique<LentConnection>(*tcp_), receiver);
  tcp_->set_receiver(verbs_->tcp_receiver());
}

void HostLink::advance(std::uint32_t events) {
  tcp_->note_events(events);
  connection_->advance();
}

bool HostLink::check_delivery(Time now) {
  int unacknowledged = 0;
  ::ioctl(tcp_->socket(), SIOCOUTQ, &unacknowledged);
  if (tcp_->is_cut_off(now)) {
    throw Error(Status::unreachable, "is cut off: its host has not answered for {} s",
                kSilenceLimit.count());
  }
  return unacknowledged > 0 || !tcp_->is_flushed();
}

std::unique_ptr<aggregation::TcpConnection> HostLink::release() {
  verbs_.reset();
  connection_ = nullptr;
  return std::move(tcp_);
}

}  // namespace sharp::aggregator
