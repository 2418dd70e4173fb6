#include "aggregation/socket_uplinks.hpp"

#include <sys/epoll.h>

#include <array>
#include <cerrno>
#include <deque>
#include <future>
#include <map>
#include <new>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "aggregation/dialer.hpp"
#include "aggregation/verbs_connection.hpp"
#include "base/signals_blocked.hpp"

namespace sharp::aggregation {
namespace {

using Resolution = std::shared_future<std::vector<SocketAddress>>;

class SocketConnector final : public Connector {
 public:
  SocketConnector(const Options& options, const LaneEnvironment& with)
      : secret_file_(options.secret_file),
        verbs_{with.platform, with.tracer, with.stable_memory, *with.verbs, options.timeout} {}

  std::unique_ptr<Uplinks> make_uplinks() override;

  const Secret& secret() const { return *secret_; }
  const VerbsPool::Surroundings& verbs() const { return verbs_; }
  Resolution look_up(const Address& address);

 private:
  std::string secret_file_;
  VerbsPool::Surroundings verbs_;
  std::unique_ptr<Secret> secret_;
  std::map<std::string, Resolution> resolutions_;
};

class SocketUplinks final : public Uplinks {
 public:
  SocketUplinks(SocketConnector& connector, Descriptor epoll)
      : connector_(&connector), epoll_(std::move(epoll)) {}

  void open(const Address& address, const Request& request) override;
  void send(std::uint32_t uplink, const Frame& frame, Bytes payload) override;
  void close(std::uint32_t uplink, std::string_view reason) override;
  void poll(Listener& listener) override;

 private:
  // It has a resolution, then a dialer, and then a connection.
  struct Uplink final : Connection::Receiver {
    Uplink(SocketUplinks& of, std::uint32_t numbered, const Request& asking)
        : owner(&of), number(numbered), request(asking) {}
    ~Uplink() { drain(); }

    MutableBytes place(const Frame& frame) override;
    void arrived(const Frame& frame) override;

    void advance();
    void accept_grant();
    bool needs_polling() const {
      return resolution.valid() || (connection && connection->needs_polling());
    }
    bool drain();

    SocketUplinks* owner;
    std::uint32_t number;
    Request request;
    Resolution resolution;
    std::optional<Dialer> dialer;
    std::unique_ptr<Connection> connection;
    TcpConnection* tcp = nullptr;  // That connection, or the one that it wraps.
    Grant grant;
    std::string last_word;
    std::optional<std::string> failure;
    bool is_granted = false;
    bool is_active = false;  // It is in active_.
    bool is_closed = false;  // The listener knows.
  };

  void activate(Uplink& uplink);
  // Returns whether it needs the next poll too.
  bool serve(Uplink& uplink);
  VerbsPool& verbs_pool();

  SocketConnector* connector_;
  UninheritedDescriptor epoll_;
  std::optional<VerbsPool> pool_;
  std::optional<std::string> pool_failure_;
  std::deque<Uplink> uplinks_;
  std::vector<Uplink*> active_;   // Those that the next poll serves, even without an event.
  Listener* listener_ = nullptr;  // Of the latest poll.
};

std::unique_ptr<Uplinks> SocketConnector::make_uplinks() {
  if (!secret_) secret_ = std::make_unique<Secret>(Secret::read(secret_file_));
  Descriptor epoll(::epoll_create1(EPOLL_CLOEXEC));
  if (!epoll) throw system_error("cannot watch the connections to aggregators", errno);
  return std::make_unique<SocketUplinks>(*this, std::move(epoll));
}

bool has_failed(const Resolution& resolution) try {
  if (resolution.wait_for(Duration::zero()) == std::future_status::ready) resolution.get();
  return false;
} catch (const Error&) {
  return true;
}

// A name server may take many seconds, so a name is looked up on a thread of its own.
Resolution SocketConnector::look_up(const Address& address) {
  Resolution& resolution = resolutions_[address.text()];
  if (!resolution.valid() || has_failed(resolution)) {
    const bool is_number = address.host.find(':') != std::string::npos ||
                           address.host.find_first_not_of("0123456789.") == std::string::npos;
    const SignalsBlocked blocked;
    resolution =
        std::async(is_number ? std::launch::deferred : std::launch::async, resolve, address);
  }
  return resolution;
}

void SocketUplinks::open(const Address& address, const Request& request) {
  active_.reserve(uplinks_.size() + 1);
  const auto number = static_cast<std::uint32_t>(uplinks_.size());
  Uplink& uplink = uplinks_.emplace_back(*this, number, request);
  activate(uplink);
  try {
    uplink.resolution = connector_->look_up(address);
  } catch (const std::system_error& error) {
    close(number, fmt::format("has a name that no thread can look up: {}", error.what()));
  }
}

void SocketUplinks::send(std::uint32_t uplink, const Frame& frame, Bytes payload) {
  Uplink& to = uplinks_[uplink];
  if (to.failure) return;
  try {
    to.connection->send(frame, payload);
    if (to.connection->needs_polling()) activate(to);
  } catch (const Error& error) {
    close(uplink, error.what());
  }
}

void SocketUplinks::close(std::uint32_t uplink, std::string_view reason) {
  Uplink& closing = uplinks_[uplink];
  if (closing.failure) return;
  closing.failure = reason;
  closing.drain();  // At once, since the other hosts of the session learn of it that way.
  activate(closing);
}

void SocketUplinks::activate(Uplink& uplink) {
  if (!std::exchange(uplink.is_active, true)) active_.push_back(&uplink);
}

void SocketUplinks::poll(Listener& listener) {
  listener_ = &listener;
  std::array<epoll_event, 64> events;  // NOLINT(*-member-init)
  const int count = ::epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  for (const epoll_event& event :
       std::span(events).first(count > 0 ? static_cast<std::size_t>(count) : 0)) {
    Uplink& uplink = uplinks_[event.data.u32];
    if (uplink.connection) uplink.connection->note_events(event.events);
    activate(uplink);
  }
  for (Uplink* uplink : active_) uplink->is_active = serve(*uplink);
  std::erase_if(active_, [](const Uplink* uplink) { return !uplink->is_active; });
}

bool SocketUplinks::serve(Uplink& uplink) {
  if (!uplink.failure) {
    try {
      uplink.advance();
      return uplink.needs_polling();
    } catch (const Error& error) {
      uplink.failure = error.what();
    } catch (const std::bad_alloc&) {
      uplink.failure = "cannot be served: this host is out of memory";
    }
  }
  if (!uplink.drain()) return true;
  if (!std::exchange(uplink.is_closed, true)) listener_->on_closed(uplink.number, *uplink.failure);
  return false;
}

VerbsPool& SocketUplinks::verbs_pool() {
  if (!pool_ && !pool_failure_) {
    try {
      pool_.emplace(connector_->verbs(), uplinks_.size());
    } catch (const Error& error) {
      pool_failure_ = error.what();
    }
  }
  if (!pool_) throw Error(Status::unsupported, "cannot be reached by RDMA: {}", *pool_failure_);
  return *pool_;
}

void SocketUplinks::Uplink::advance() {
  if (resolution.valid()) {
    if (resolution.wait_for(Duration::zero()) == std::future_status::timeout) return;
    dialer.emplace(resolution.get(), owner->connector_->secret(), owner->epoll_.get(), number);
    resolution = {};
  }
  if (dialer) {
    std::unique_ptr<TcpConnection> proved = dialer->advance(*this);
    if (!proved) return;
    dialer.reset();
    tcp = proved.get();
    connection = std::move(proved);
    connection->send({.kind = Kind::open, .size = sizeof request}, bytes_of(request));
  }
  connection->note_events(0);  // Without an event, there is nothing new in the socket.
  connection->advance();
}

bool SocketUplinks::Uplink::drain() {
  resolution = {};
  dialer.reset();
  if (connection && !connection->drain()) return false;
  connection.reset();
  return true;
}

MutableBytes SocketUplinks::Uplink::place(const Frame& frame) {
  if (frame.kind == Kind::result && is_granted) {
    return owner->listener_->place_result(number, frame);
  }
  if (frame.kind == Kind::pong && is_granted) return {};
  if (frame.kind == Kind::grant && connection && !is_granted) {
    return std::as_writable_bytes(std::span(&grant, 1));
  }
  if (frame.kind == Kind::end) {
    last_word.resize(frame.size);
    return std::as_writable_bytes(std::span(last_word));
  }
  throw Error(Status::invalid, "sent a frame of kind {} out of turn", static_cast<int>(frame.kind));
}

void SocketUplinks::Uplink::arrived(const Frame& frame) {
  switch (frame.kind) {
    case Kind::result: return owner->listener_->on_result(number, frame);
    case Kind::pong: return owner->listener_->on_pong(number, frame.number);
    case Kind::grant: return accept_grant();
    default:
      throw Error(Status::unreachable, "{}: {}", is_granted ? "ended the session" : "refuses",
                  printable(last_word));
  }
}

void SocketUplinks::Uplink::accept_grant() {
  if (grant.by_verbs != 0) {
    if (request.wants_verbs == 0) throw Error(Status::invalid, "granted RDMA without being asked");
    VerbsPool& pool = owner->verbs_pool();
    auto wrapper = std::make_unique<VerbsConnection>(pool, std::move(connection), *this);
    tcp->set_receiver(wrapper->tcp_receiver());
    connection = std::move(wrapper);
  }
  is_granted = true;
  owner->listener_->on_grant(number, grant);
}

}  // namespace

std::unique_ptr<Connector> make_connector(const Options& options, const LaneEnvironment& with) {
  return std::make_unique<SocketConnector>(options, with);
}

}  // namespace sharp::aggregation
