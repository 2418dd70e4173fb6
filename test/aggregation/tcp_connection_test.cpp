#include "aggregation/tcp_connection.hpp"

#include <linux/filter.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <chrono>
#include <thread>

#include "aggregation/loopback.hpp"

namespace sharp::aggregation::loopback {
namespace {

// Two ends of a connection.
struct Wire {
  // Small buffers cut every long write short.
  explicit Wire(int send_buffer = 0)
      : near(port.connect(), near_inbox), far(port.accept(), far_inbox) {
    if (send_buffer == 0) return;
    ::setsockopt(near.socket(), SOL_SOCKET, SO_SNDBUF, &send_buffer, sizeof send_buffer);
  }

  void advance() {
    near.advance();
    far.advance();
  }
  void write_raw(Bytes bytes) const {
    REQUIRE(::send(near.socket(), bytes.data(), bytes.size(), 0) == std::ssize(bytes));
  }
  // Until the kernel takes no more of the latest.
  std::uint32_t fill(Bytes payload) {
    std::uint32_t count = 0;
    while (near.is_flushed()) near.send({.kind = Kind::result, .number = count++}, payload);
    return count;
  }
  std::string far_failure() {
    return failure_of([&] { poll_until([&] { far.advance(); }, [] { return false; }); });
  }

  Port port;
  Inbox near_inbox;
  Inbox far_inbox;
  TcpConnection near;
  TcpConnection far;
};

// Advances a connection only when an edge-triggered epoll says so.
struct EdgeTrigger {
  explicit EdgeTrigger(Connection& watched) : connection(&watched) {
    epoll_event event{kSocketEvents, {}};
    REQUIRE(::epoll_ctl(epoll.get(), EPOLL_CTL_ADD, watched.socket(), &event) == 0);
  }

  void poll() const {
    epoll_event event{};
    if (::epoll_wait(epoll.get(), &event, 1, 0) != 1 && !connection->needs_polling()) return;
    connection->note_events(event.events);
    connection->advance();
  }

  Connection* connection;
  Descriptor epoll{::epoll_create1(EPOLL_CLOEXEC)};
};

TEST_CASE("frames are decoded wherever the stream is cut", "[aggregation][tcp]") {
  const std::vector<Frame> frames{{.kind = Kind::fragment, .size = 70, .number = 1},
                                  {.kind = Kind::ping},
                                  {.kind = Kind::pong, .number = 7},
                                  {.kind = Kind::end, .size = 1}};
  Payload stream;
  std::deque<Payload> payloads;
  for (const Frame& frame : frames) {
    for (const Bytes part : {bytes_of(frame), Bytes(payloads.emplace_back(noise(frame.size, 1)))}) {
      stream.insert(stream.end(), part.begin(), part.end());
    }
  }
  for (std::size_t piece = 1; piece <= stream.size(); ++piece) {
    Inbox inbox;
    FrameDecoder decoder(inbox);
    for (std::size_t at = 0; at < stream.size(); at += piece) {
      decoder.feed(Bytes(stream).subspan(at, std::min(piece, stream.size() - at)));
    }
    REQUIRE((inbox.frames == frames && inbox.payloads == payloads));
  }
}

TEST_CASE("a length beyond its kind's limit is refused unplaced", "[aggregation][tcp]") {
  for (int number = 0; number <= static_cast<int>(Kind::lane); ++number) {
    const auto kind = static_cast<Kind>(number);
    for (const std::uint32_t size : {most_payload(kind) + 1, UINT32_MAX}) {
      Wire wire;
      wire.write_raw(bytes_of(Frame{.kind = kind, .size = size}));
      CHECK_THAT(wire.far_failure(), contains(fmt::format("{} bytes, and the limit is", size)));
      CHECK(wire.far_inbox.payloads.empty());
    }
  }
}

TEST_CASE("an unknown kind is refused at its first byte", "[aggregation][tcp]") {
  Wire wire;
  SECTION("in another protocol") {
    wire.write_raw(text_bytes("SSH-2.0-\x1b[x\r\n"));
    CHECK_THAT(wire.far_failure(), contains("does not speak") && contains("\"SSH-2.0-?[x\""));
    CHECK(wire.far_inbox.payloads.empty());
  }
  SECTION("later") {
    wire.near.send({.kind = Kind::ping}, {});
    wire.write_raw(bytes_of(std::uint8_t{11}));
    CHECK(wire.far_failure() == "sent a frame of the unknown kind 11");
    CHECK(wire.far_inbox.payloads.size() == 1);
  }
}

TEST_CASE("frames survive partial reads and writes under edge triggering", "[aggregation][tcp]") {
  Wire wire(4096);
  const EdgeTrigger near(wire.near);
  const EdgeTrigger far(wire.far);
  const Payload source = noise(kMostFragment, 2);
  std::minstd_rand random(3);
  std::vector<Frame> frames;
  const auto send_next = [&] {
    const auto number = static_cast<std::uint32_t>(frames.size());
    const Kind kind = number % 4 == 3 ? Kind::lane : Kind::fragment;
    const std::uint32_t most = number % 50 == 0 ? kMostFragment : 300;
    const Frame frame{
        .kind = kind, .size = static_cast<std::uint32_t>(random() % most), .number = number};
    frames.push_back(frame);
    Payload copy(source.begin(), source.begin() + frame.size);
    wire.near.send(frame, kind == Kind::lane ? copy : Bytes(source).first(frame.size));
    std::ranges::fill(copy, std::byte{});
  };
  wire.near_inbox.on_sent = [&](const Frame& /*frame*/) {
    if (frames.size() < 400) send_next();
  };
  while (frames.size() < 200 || (frames.size() < 400 && wire.near.is_flushed())) send_next();
  REQUIRE_FALSE(wire.near.is_flushed());

  poll_until([&] { near.poll(), far.poll(); },
             [&] { return wire.far_inbox.frames.size() == frames.size(); });
  CHECK((wire.far_inbox.frames == frames));
  for (const Payload& payload : wire.far_inbox.payloads) {
    REQUIRE(std::equal(payload.begin(), payload.end(), source.begin()));
  }
  std::erase_if(frames, [](const Frame& frame) { return frame.kind == Kind::lane; });
  CHECK((wire.near_inbox.released == frames));
}

TEST_CASE("a frame leaves within send, and at once", "[aggregation][tcp]") {
  Wire wire;
  const Payload payload = noise(100, 4);
  wire.near.send({.kind = Kind::fragment, .size = 100}, payload);
  CHECK(wire.near_inbox.released.size() == 1);
  int is_prompt = 0;
  socklen_t size = sizeof is_prompt;
  ::getsockopt(wire.near.socket(), IPPROTO_TCP, TCP_NODELAY, &is_prompt, &size);
  CHECK(is_prompt != 0);
}

TEST_CASE("an end of the stream that comes with the data is noticed", "[aggregation][tcp]") {
  Wire wire;
  const EdgeTrigger far(wire.far);
  if (GENERATE(false, true)) {  // Closing with unread data resets the connection.
    wire.far.send({.kind = Kind::ping}, {});
    wait_for(wire.near.socket(), POLLIN);
  }
  wire.near.send({.kind = Kind::end}, text_bytes("goodbye"));
  wire.near.drain();
  wait_for(wire.far.socket(), POLLRDHUP);
  CHECK(failure_of([&] { far.poll(); }) == "closed the connection");
  CHECK(wire.far_inbox.frames.size() == 1);
}

TEST_CASE("a failed write raises no signal, and loses no last word", "[aggregation][tcp]") {
  Wire wire;
  wire.near.send({.kind = Kind::end}, text_bytes("goodbye"));
  wire.near.drain();
  poll_until([&] { wire.far.send({.kind = Kind::ping}, {}); },
             [&] { return wire.far.needs_polling(); });
  CHECK(wire.far_failure() == "closed the connection");
  CHECK(wire.far_inbox.frames.size() == 1);
}

TEST_CASE("a connection that never runs dry gives others their turn", "[aggregation][tcp]") {
  Wire wire;
  const EdgeTrigger far(wire.far);
  const std::vector<Frame> pings(500, {.kind = Kind::ping});
  wire.write_raw(std::as_bytes(std::span(pings)));
  int waiting = 0;
  poll_until([&] { ::ioctl(wire.far.socket(), FIONREAD, &waiting); },
             [&] { return waiting == 500 * sizeof(Frame); });
  far.poll();
  CHECK(wire.far_inbox.frames.size() < pings.size());
  CHECK(wire.far.needs_polling());
  while (wire.far.needs_polling()) far.poll();
  CHECK(wire.far_inbox.frames.size() == pings.size());
}

TEST_CASE("answers to a peer that never reads do not pile up", "[aggregation][tcp]") {
  Wire wire(4096);
  const Payload payload(kMostFragment);
  wire.fill(payload);
  const auto answer = [&] {
    for (int i = 0; i < 3000; ++i) wire.near.send({.kind = Kind::pong}, {});
  };
  CHECK_THAT(failure_of(answer), contains("does not read"));
}

TEST_CASE("a connection that ends gives its buffers back, and its reason", "[aggregation][tcp]") {
  Wire wire(4096);
  const Payload original = noise(kMostFragment, 5);
  Payload payload = original;
  const std::uint32_t begun = wire.fill(payload);
  wire.near.send({.kind = Kind::result}, payload);
  const std::size_t released = wire.near_inbox.released.size();
  wire.near.end(std::string(kMostText + 1, 'x'));
  std::ranges::fill(payload, std::byte{});
  wire.far.send({.kind = Kind::ping}, {});

  const std::vector<Frame>& frames = wire.far_inbox.frames;
  poll_until([&] { wire.advance(); },
             [&] { return !frames.empty() && frames.back().kind == Kind::end; });
  REQUIRE(frames.size() == begun + 1);
  CHECK((wire.far_inbox.payloads[begun - 1] == original));
  CHECK(frames.back().size == kMostText);
  wire.far.drain();
  wait_for(wire.near.socket(), POLLRDHUP);
  CHECK(failure_of([&] { wire.near.advance(); }) == "closed the connection");
  CHECK(wire.near_inbox.payloads.empty());
  CHECK(wire.near_inbox.released.size() == released);
}

TEST_CASE("a receiver may pause, hand over or close its connection", "[aggregation][tcp]") {
  Wire wire;
  Inbox successor;
  wire.far_inbox.on_arrived = [&](const Frame& /*frame*/) {
    wire.far.set_receiver(successor);
    wire.far.pause();
  };
  successor.on_arrived = [&](const Frame& /*frame*/) { wire.far.drain(); };
  wire.near.send({.kind = Kind::ping}, {});
  wire.near.send({.kind = Kind::lane}, text_bytes("second"));
  wire.near.send({.kind = Kind::ping}, {});
  poll_until([&] { wire.far.advance(); }, [&] { return !wire.far_inbox.frames.empty(); });
  CHECK(successor.payloads.empty());
  poll_until([&] { wire.far.advance(); }, [&] { return wire.far.socket() < 0; });
  CHECK(successor.payloads.size() == 1);
}

TEST_CASE("a forked child does not keep a connection open", "[aggregation][tcp]") {
  Wire wire;
  const test::Child child([] { ::pause(); });
  wire.near.drain();
  CHECK(wire.far_failure() == "closed the connection");
}

TEST_CASE("a host that is cut off is noticed, and one that does not read is not",
          "[aggregation][tcp]") {
  using namespace std::chrono_literals;
  const auto cut_off = [](const Wire& wire) {
    sock_filter drop{BPF_RET | BPF_K, 0, 0, 0};
    const sock_fprog program{1, &drop};
    REQUIRE(::setsockopt(wire.far.socket(), SOL_SOCKET, SO_ATTACH_FILTER, &program,
                         sizeof program) == 0);
  };
  const auto is_lost = [](Wire& wire) {
    return wire.near.socket() < 0 || ((!failure_of([&] { wire.near.advance(); }).empty() ||
                                       wire.near.is_cut_off(std::chrono::steady_clock::now())) &&
                                      wire.near.drain());
  };
  const auto close_window = [](Wire& wire, Bytes payload) {
    tcp_info info{};
    socklen_t size = sizeof info;
    poll_until(
        [&] {
          wire.near.advance();
          wire.fill(payload);
          ::getsockopt(wire.near.socket(), IPPROTO_TCP, TCP_INFO, &info, &size);
          std::this_thread::sleep_for(1ms);
        },
        [&] { return info.tcpi_backoff > 0 && info.tcpi_unacked == 0; });
  };

  const Payload payload(kMostFragment);
  std::array<Wire, 5> wires;
  auto& [late, idle, cut_while_late, cut_while_idle, cut_while_sending] = wires;
  for (Wire& wire : wires) wire.near.keep_alive(2s);
  close_window(late, payload);
  close_window(cut_while_late, payload);
  for (const Wire& wire : std::span(wires).last(3)) cut_off(wire);
  cut_while_sending.near.send({.kind = Kind::pong}, {});

  poll_until([] { std::this_thread::sleep_for(20ms); },
             [&] {
               std::ranges::for_each(wires, is_lost);
               return std::ranges::all_of(std::span(wires).last(3), is_lost);
             });
  CHECK_FALSE(is_lost(late));
  CHECK_FALSE(is_lost(idle));
}

}  // namespace
}  // namespace sharp::aggregation::loopback
