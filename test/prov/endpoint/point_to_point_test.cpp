// The application's own transfers, which share the inner endpoint with the collectives'.

#include <functional>

#include "support/catch.hpp"
#include "support/deadline.hpp"
#include "support/refusal.hpp"
#include "support/world.hpp"

namespace sharp::test {
namespace {

constexpr std::uint64_t kBit63 = std::uint64_t{1} << 63;

struct Talkers {
  explicit Talkers(std::uint64_t caps = FI_MSG | FI_TAGGED | FI_COLLECTIVE)
      : world(2, {.settings = {{"FI_SHARP_LANES", "peer"}}, .client = {.caps = caps}}) {}

  // The first send has to wait for a connection.
  template <class Send>
  void insist(Send send) {
    ssize_t result = 0;
    poll_until([&] { world.progress(); }, [&] { return (result = send()) != -FI_EAGAIN; });
    REQUIRE(result == 0);
  }

  World world;
  fid_ep* sender = world[0].ep.get();
  fid_ep* receiver = world[1].ep.get();
  fi_addr_t to = world[0].address_of[1];
  std::uint64_t sent = 0x1122334455667788;
  std::uint64_t received = 0;
  Call send_call;
  Call receive_call;
};

TEST_CASE_METHOD(Talkers, "every send and receive call reaches the inner provider",
                 "[point to point]") {
  const iovec out{&sent, 8};
  const iovec in{&received, 8};
  void* desc = &sent;  // Not the inner provider's, so it must not get there.
  const fi_msg out_msg{&out, &desc, 1, to, &send_call, 0};
  const fi_msg in_msg{&in, &desc, 1, FI_ADDR_UNSPEC, &receive_call, 0};
  const fi_msg_tagged out_tagged{&out, &desc, 1, to, 5, 0, &send_call, 0};
  const fi_msg_tagged in_tagged{&in, &desc, 1, FI_ADDR_UNSPEC, 5, 0, &receive_call, 0};
  using Calls = std::vector<std::function<ssize_t()>>;
  const Calls receives{
      [&] { return fi_recv(receiver, &received, 8, desc, FI_ADDR_UNSPEC, &receive_call); },
      [&] { return fi_recvv(receiver, &in, &desc, 1, FI_ADDR_UNSPEC, &receive_call); },
      [&] { return fi_recvmsg(receiver, &in_msg, FI_COMPLETION); },
      [&] { return fi_trecv(receiver, &received, 8, desc, FI_ADDR_UNSPEC, 5, 0, &receive_call); },
      [&] { return fi_trecvv(receiver, &in, &desc, 1, FI_ADDR_UNSPEC, 5, 0, &receive_call); },
      [&] { return fi_trecvmsg(receiver, &in_tagged, FI_COMPLETION); }};
  const Calls sends{[&] { return fi_send(sender, &sent, 8, desc, to, &send_call); },
                    [&] { return fi_sendv(sender, &out, &desc, 1, to, &send_call); },
                    [&] { return fi_sendmsg(sender, &out_msg, FI_COMPLETION); },
                    [&] { return fi_senddata(sender, &sent, 8, desc, 9, to, &send_call); },
                    [&] { return fi_injectdata(sender, &sent, 8, 9, to); },
                    [&] { return fi_inject(sender, &sent, 8, to); },
                    [&] { return fi_tsend(sender, &sent, 8, desc, to, 5, &send_call); },
                    [&] { return fi_tsendv(sender, &out, &desc, 1, to, 5, &send_call); },
                    [&] { return fi_tsendmsg(sender, &out_tagged, FI_COMPLETION); },
                    [&] { return fi_tsenddata(sender, &sent, 8, desc, 9, to, 5, &send_call); },
                    [&] { return fi_tinjectdata(sender, &sent, 8, 9, to, 5); },
                    [&] { return fi_tinject(sender, &sent, 8, to, 5); }};

  for (std::size_t i = 0; i < sends.size(); ++i, ++sent) {
    CAPTURE(i);
    send_call = receive_call = {};
    REQUIRE(receives[i / 6 * 3 + i % 3]() == 0);
    insist(sends[i]);
    REQUIRE(world.await(receive_call) == 0);
    if (i % 6 < 4) REQUIRE(world.await(send_call) == 0);
    CHECK(received == sent);
    CHECK(receive_call.entry.len == 8);
    if (i % 6 == 3 || i % 6 == 4) CHECK(receive_call.entry.data == 9);
  }
}

TEST_CASE_METHOD(Talkers, "a wildcard receive never takes a collective's message",
                 "[point to point]") {
  REQUIRE(fi_trecv(receiver, &received, 8, nullptr, FI_ADDR_UNSPEC, UINT64_MAX, UINT64_MAX,
                   &receive_call) == 0);
  const Team team = world.join();
  for (std::size_t count = 1; count < 1000000; count *= 2) {
    REQUIRE(world.reduces_correctly(team, count));
  }
  CHECK(receive_call.completions == 0);

  insist([&] { return fi_tinject(sender, &sent, 8, to, kBit63 - 1); });
  CHECK(world.await(receive_call) == 0);
  CHECK(receive_call.entry.tag == kBit63 - 1);
}

TEST_CASE_METHOD(Talkers, "collectives pass a message that nobody has asked for yet",
                 "[point to point]") {
  const Team team = world.join();
  std::vector<char> data(4000, 'x');
  insist([&] { return fi_tsend(sender, data.data(), data.size(), nullptr, to, 0, &send_call); });
  CHECK(world.reduces_correctly(team, 100));
  REQUIRE(fi_trecv(receiver, data.data(), data.size(), nullptr, FI_ADDR_UNSPEC, 0, 0,
                   &receive_call) == 0);
  CHECK(world.await(receive_call) == 0);
  CHECK(world.await(send_call) == 0);
}

TEST_CASE_METHOD(Talkers, "collectives go on with the application's receive queue full",
                 "[point to point]") {
  const Team team = world.join();
  std::vector<Call> calls(world[1].info->rx_attr->size);
  for (Call& call : calls) {
    REQUIRE(fi_trecv(receiver, nullptr, 0, nullptr, FI_ADDR_UNSPEC, 1, 0, &call) == 0);
  }
  CHECK(world.reduces_correctly(team, 500000));
}

TEST_CASE("transfers move while a collective waits on shared memory", "[point to point]") {
  World world(2, {.client = {.caps = FI_TAGGED | FI_COLLECTIVE}});
  const Team team = world.join();
  Call barrier;
  Call receive;
  REQUIRE(fi_trecv(world[0].ep.get(), nullptr, 0, nullptr, FI_ADDR_UNSPEC, 1, 0, &receive) == 0);
  REQUIRE(team[0].barrier(barrier) == 0);
  REQUIRE(fi_tinject(world[1].ep.get(), nullptr, 0, world[1].address_of[0], 1) == 0);
  CHECK(world.await(receive) == 0);
  CHECK(barrier.completions == 0);
}

TEST_CASE("tag bit 63 is reserved with FI_COLLECTIVE only", "[point to point]") {
  const Talkers with;
  check_refusal(FI_EINVAL, "bit 63",
                [&] { return fi_tinject(with.sender, nullptr, 0, with.to, kBit63); });
  check_refusal(FI_EINVAL, "bit 63", [&] {
    return fi_trecv(with.receiver, nullptr, 0, nullptr, FI_ADDR_UNSPEC, kBit63, 0, nullptr);
  });

  Talkers without(FI_TAGGED);
  REQUIRE(fi_trecv(without.receiver, nullptr, 0, nullptr, FI_ADDR_UNSPEC, kBit63, 0,
                   &without.receive_call) == 0);
  without.insist([&] { return fi_tinject(without.sender, nullptr, 0, without.to, kBit63); });
  CHECK(without.world.await(without.receive_call) == 0);
}

TEST_CASE_METHOD(Talkers, "the inner provider's errors reach the application", "[point to point]") {
  REQUIRE(fi_trecv(receiver, &received, 8, nullptr, FI_ADDR_UNSPEC, 1, 0, &receive_call) == 0);
  REQUIRE(fi_cancel(&receiver->fid, &receive_call) >= 0);
  CHECK(world.await(receive_call) == FI_ECANCELED);
}

}  // namespace
}  // namespace sharp::test
