// Choosing and closing an endpoint of ofi_rxm, on real RDMA devices and on tcp.

#include <dlfcn.h>

#include <functional>
#include <optional>
#include <thread>
#include <utility>

#include "support/catch.hpp"
#include "support/deadline.hpp"
#include "support/world.hpp"

namespace sharp::test {
namespace {

// While this is set, the thread's next QP goes on receiving after it has been disconnected, and
// this runs just before it is destroyed. On Soft-RoCE that is a rare race with the other CPU.
std::function<void()>& before_destroying_qp() {
  thread_local std::function<void()> action;
  return action;
}

}  // namespace
}  // namespace sharp::test

// libfabric calls these in place of librdmacm's.
struct rdma_cm_id;

extern "C" [[gnu::visibility("default")]] int rdma_disconnect(rdma_cm_id* id) {
  if (sharp::test::before_destroying_qp()) return 0;
  return reinterpret_cast<decltype(&rdma_disconnect)>(dlsym(RTLD_NEXT, "rdma_disconnect"))(id);
}

extern "C" [[gnu::visibility("default")]] void rdma_destroy_ep(rdma_cm_id* id) {
  if (const auto action = std::exchange(sharp::test::before_destroying_qp(), nullptr)) action();
  reinterpret_cast<decltype(&rdma_destroy_ep)>(dlsym(RTLD_NEXT, "rdma_destroy_ep"))(id);
}

namespace sharp::test {
namespace {

// An endpoint of ofi_rxm that sends and receives numbers.
struct RxmPeer : client::Client {
  explicit RxmPeer(bool is_on_verbs = true) : Client({.caps = FI_MSG, .is_guest = is_on_verbs}) {
    REQUIRE(info->ep_attr->protocol == FI_PROTO_RXM);
    REQUIRE((info->nic != nullptr) == is_on_verbs);
  }

  // Returns whether an operation has succeeded.
  bool poll() const {
    fi_cq_entry entry{};
    fi_cq_err_entry failure{};
    const ssize_t count = fi_cq_read(cq.get(), &entry, 1);
    if (count == -FI_EAVAIL) fi_cq_readerr(cq.get(), &failure, 0);
    return count > 0;
  }

  // Returns when the other end's device has the message. Only connecting needs `meanwhile`.
  void send(
      int number, const client::Name& to, const std::function<void()>& meanwhile = [] {}) const {
    Call call;
    const auto is_posted = [&] {
      return fi_send(ep.get(), &number, sizeof number, nullptr, resolve(to), &call) == 0;
    };
    poll_until([&] { poll(), meanwhile(); }, is_posted);
    poll_until(meanwhile, [&] { return poll(); });
  }

  int receive() const {
    int number = -1;
    Call call;
    REQUIRE(fi_recv(ep.get(), &number, sizeof number, nullptr, FI_ADDR_UNSPEC, &call) == 0);
    poll_until([] {}, [&] { return poll(); });
    return number;
  }

  void connect(const RxmPeer& other) const {
    send(0, other.name(), [&] { other.poll(); });
    REQUIRE(other.receive() == 0);
  }
};

// rxm crashes on a message that arrives after the last poll, unless VerbsUnderRxm prevents it.
TEST_CASE("an endpoint closes while messages keep arriving", "[.][rdma host]") {
  const RxmPeer sender;
  for (int round = 0; round < 3; ++round) {
    std::optional<RxmPeer> receiver(std::in_place);
    const fi_addr_t to = sender.insert(receiver->name());
    const std::jthread flood([&](const std::stop_token& stop) {
      while (!stop.stop_requested()) {
        fi_inject(sender.ep.get(), &round, sizeof round, to);
        sender.poll();
      }
    });
    CHECK(receiver->receive() == round);
    receiver.reset();
  }
}

// rxm handles some messages in a poll, and the others as it closes their connection. It crashes
// then unless it has a shared receive queue: see InnerProvider::stand_in_get_info.
TEST_CASE("an endpoint of tcp;ofi_rxm closes with messages unread", "[point to point]") {
  const ScopedEnvironment environment(Variables{{"FI_SHARP_PEER_PROVIDER", "tcp;ofi_rxm"}});
  const RxmPeer sender(false);
  // TCP sends the first ten alone, and the rest together once it has their acknowledgement.
  for (const int last_read : {11, 13, 15}) {
    const RxmPeer receiver(false);
    sender.connect(receiver);
    const fi_addr_t to = sender.insert(receiver.name());
    for (int number = 1; number <= 1000; ++number) {
      poll_until([&] { sender.poll(); },
                 [&] { return fi_inject(sender.ep.get(), &number, sizeof number, to) == 0; });
    }
    for (int number = 1; number <= last_read; ++number) CHECK(receiver.receive() == number);
  }
}

TEST_CASE("a message arrives after a closing endpoint has emptied its CQ", "[.][rdma host]") {
  const RxmPeer sender;
  std::optional<RxmPeer> receiver(std::in_place);
  sender.connect(*receiver);

  bool has_arrived = false;
  before_destroying_qp() = [&, to = receiver->name()] {
    sender.send(1, to);
    has_arrived = true;
  };
  receiver.reset();
  CHECK(has_arrived);
}

TEST_CASE("a peer's closing costs no message of another peer", "[.][rdma host]") {
  const RxmPeer receiver;
  const RxmPeer staying;
  std::optional<RxmPeer> leaving(std::in_place);
  staying.connect(receiver);
  leaving->connect(receiver);
  leaving->send(1, receiver.name());
  leaving.reset();

  bool has_arrived = false;
  before_destroying_qp() = [&, to = receiver.name()] {
    staying.send(2, to);
    has_arrived = true;
  };
  poll_until([&] { receiver.poll(); }, [&] { return has_arrived; });
  CHECK(receiver.receive() == 1);
  CHECK(receiver.receive() == 2);
}

TEST_CASE("an interface without RDMA rules verbs out", "[.][rdma host]") {
  const ScopedEnvironment environment(Variables{{"FI_SHARP_IFACE", "lo"}});
  CHECK(std::string(client::Client({.is_guest = true}).info->domain_attr->name) == "lo");
}

}  // namespace
}  // namespace sharp::test
