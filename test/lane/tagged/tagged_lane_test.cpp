#include "lane/tagged/tagged_lane.hpp"

#include <deque>

#include "lane/costs.hpp"
#include "support/catch.hpp"
#include "support/messages.hpp"

namespace sharp::test {
namespace {

// An end of a transport that needs handshakes, on which the test decides the outcome of each send.
class HandshakeLane final : public TaggedLane {
 public:
  struct Send {
    bool is_handshake;
    Bytes data;
    void* context;
  };

  explicit HandshakeLane(std::uint64_t name) : TaggedLane(LaneKind::peer, kPeerCosts, name, 0) {
    poll(collector);
  }

  Link& link(const Contact& peer) override { return link_to(peer.name, peer.fabric_address); }

  Status send_to(std::uint64_t name) {
    return link({name, name, 0}).send({}, pattern(100, 1), SendHint::fresh, completion_);
  }

  void end_oldest(Status status) {
    complete(sends.front().context, 0, status);
    sends.pop_front();
  }

  void take(Bytes data) {
    const auto [buffer, context] = receives_.front();
    receives_.pop_front();
    copy_bytes(buffer.data(), data);
    complete(context, data.size(), Status::ok);
    poll(collector);
  }

  std::deque<Send> sends;
  Collector collector;

 private:
  bool needs_handshake() const override { return true; }
  Status start_handshake(std::uint64_t /*to*/, std::uint64_t /*tag*/, Bytes data,
                         void* context) override {
    sends.push_back({true, data, context});
    return Status::ok;
  }
  Status start_send(std::uint64_t /*to*/, std::uint64_t /*tag*/, Bytes data,
                    void* context) override {
    sends.push_back({false, data, context});
    return Status::ok;
  }
  Status start_receive(std::uint64_t /*tag*/, MutableBytes buffer, void* context) override {
    receives_.emplace_back(buffer, context);
    return Status::ok;
  }
  void cancel_receive(void* /*context*/) override {}

  std::deque<std::pair<MutableBytes, void*>> receives_;
  Completion completion_;
};

TEST_CASE("nothing but handshakes goes on a connection that may yet be dropped", "[tagged]") {
  HandshakeLane first(1);
  HandshakeLane second(2);
  CHECK(first.send_to(2) == Status::again);
  CHECK(first.send_to(2) == Status::again);
  REQUIRE(first.sends.size() == 1);
  CHECK(first.sends.front().is_handshake);

  first.end_oldest(Status::unreachable);
  CHECK(first.send_to(2) == Status::again);
  REQUIRE(first.sends.size() == 1);
  CHECK(first.sends.front().is_handshake);

  second.take(first.sends.front().data);
  CHECK(second.collector.messages.empty());
  CHECK(second.send_to(1) == Status::ok);

  first.end_oldest(Status::ok);
  REQUIRE(first.send_to(2) == Status::ok);
  second.take(first.sends.front().data);
  REQUIRE(second.collector.messages.size() == 1);
  CHECK(payload_of(second.collector.messages.front()) == pattern(100, 1));

  SECTION("nor once its address has been removed") {
    first.forget(2);
  }
  SECTION("nor once it has been aborted") {
    first.link({2, 2, 0}).abort(Loss::host);
  }
  SECTION("nor once a send has failed") {
    first.end_oldest(Status::unreachable);
  }
  CHECK(first.send_to(2) == Status::again);
  CHECK(first.sends.back().is_handshake);
}

}  // namespace
}  // namespace sharp::test
