#include "lane/shm/shm_lane.hpp"

#include <sys/resource.h>

#include "support/catch.hpp"
#include "support/child.hpp"
#include "support/fake_platform.hpp"
#include "support/messages.hpp"

namespace sharp::test {
namespace {

using shm::ShmLane;

Contact contact_of(const Lane& lane) {
  return {0, 0, lane.address()};
}

Link& connect(Lane& from, Lane& to) {
  from.offer(contact_of(to));
  to.offer(contact_of(from));
  to.link(contact_of(from));
  return from.link(contact_of(to));
}

TEST_CASE("one write serves several readers", "[shm]") {
  FakePlatform platform;
  ShmLane writer(platform);
  ShmLane first(platform);
  ShmLane second(platform);
  Completion sends;
  const std::vector<std::byte> payload = pattern(64 * KiB, 1);
  Link& to_first = connect(writer, first);
  Link& to_second = connect(writer, second);

  const std::size_t committed = platform.committed;
  REQUIRE(to_first.send({}, payload, Payload::fresh, sends) == Status::ok);
  REQUIRE(to_second.send({}, payload, Payload::same_as_last, sends) == Status::ok);
  CHECK(platform.committed - committed == payload.size());
}

TEST_CASE("slots are reused", "[shm]") {
  FakePlatform platform;
  ShmLane writer(platform);
  ShmLane reader(platform);
  Link& link = connect(writer, reader);
  Completion sends;
  Collector arrived;
  const std::size_t committed = platform.committed;
  for (int i = 0; i < 1000; ++i) {
    arrived.release_all();
    REQUIRE(link.send({}, pattern(4 * KiB, 1), Payload::fresh, sends) == Status::ok);
    REQUIRE(reader.poll(arrived));
  }
  CHECK(platform.committed - committed <= 64 * KiB);
}

TEST_CASE("a reply travels in the slot of the message that it answers", "[shm]") {
  FakePlatform platform;
  ShmLane first(platform);
  ShmLane second(platform);
  Link& out = connect(first, second);
  Link& back = second.link(contact_of(first));
  Completion sends;
  Collector arrived;
  const auto pass = [&](Link& link, Lane& to, std::uint32_t seed) {
    REQUIRE(link.send({}, pattern(64 * KiB, seed), Payload::sole, sends) == Status::ok);
    REQUIRE(to.poll(arrived));
    CHECK((payload_of(arrived.messages.at(0)) == pattern(64 * KiB, seed)));
    arrived.release_all();
  };
  const std::size_t committed = platform.committed;
  for (std::uint32_t round = 0; round < 20; ++round) {
    pass(out, second, round);
    pass(back, first, 100 + round);
  }
  CHECK(platform.committed - committed == 64 * KiB);

  SECTION("a reader that never replies keeps only a few") {
    for (std::uint32_t round = 0; round < 100; ++round) pass(out, second, round);
    CHECK(platform.committed - committed == (shm::SlotPool::kMostKeepable + 1) * 64 * KiB);
  }
  SECTION("and never the reserve") {
    platform.out_of_shared_memory = true;
    for (std::uint32_t round = 0; round < 100; ++round) pass(out, second, round);
  }
}

TEST_CASE("a payload in the heap is read where it lies, until it is called in", "[shm]") {
  FakePlatform platform;
  ShmLane writer(platform);
  ShmLane reader(platform);
  Link& link = connect(writer, reader);
  Completion loan;
  Collector arrived;
  CHECK_FALSE(link.lend({}, pattern(16 * KiB, 1), {}, loan));

  const MutableBytes buffer(writer.allocate(16 * KiB, Contents::zeros), 16 * KiB);
  REQUIRE(link.lend({}, buffer, {}, loan));
  REQUIRE(reader.poll(arrived));
  buffer[100] = std::byte{42};
  CHECK(arrived.messages.at(0).payload()[100] == std::byte{42});
  writer.collect_loans();
  CHECK(loan.pending == 1);
  CHECK(arrived.messages.at(0).is_intact());

  const bool is_called_in = GENERATE(false, true);
  if (is_called_in) writer.cancel(loan);
  CHECK(arrived.messages.at(0).is_intact() == !is_called_in);
  arrived.release_all();
  writer.collect_loans();
  CHECK(loan.pending == 0);
  CHECK(loan.status == (is_called_in ? Status::canceled : Status::ok));
  CHECK(writer.free(buffer.data()));
  CHECK_FALSE(writer.free(buffer.data()));
}

TEST_CASE("a reply is written where it was invited, and nowhere else", "[shm]") {
  constexpr std::size_t kSize = 16 * KiB;
  FakePlatform platform;
  ShmLane asker(platform);
  auto answerer = std::make_unique<ShmLane>(platform);
  Link& link = connect(asker, *answerer);
  std::byte* memory = asker.allocate(2 * kSize, Contents::zeros);
  const MutableBytes place(memory + kSize, kSize);
  Completion pending;
  Collector loans;
  REQUIRE(link.lend({}, {memory, kSize}, {place.data(), 7}, pending));
  REQUIRE(answerer->poll(loans));
  const Message& loan = loans.messages.at(0);
  REQUIRE(loan.invites_reply());

  Link& back = *loan.from;
  CHECK(back.start_writing(loan, 8, kSize) == nullptr);
  CHECK(back.start_writing(loan, 7, kSize + 1) == nullptr);
  SECTION("while the loan is good") {
    const std::vector<std::byte> answer = pattern(kSize, 1);
    copy_bytes(back.start_writing(loan, 7, kSize), answer);
    back.finish_writing();
    REQUIRE(back.reply(loan, {}));
    CHECK(std::ranges::equal(place, answer));
    Collector replies;
    REQUIRE(asker.poll(replies));
    CHECK(replies.messages.at(0).payload().data() == place.data());
  }
  SECTION("and not once it has been called in") {
    asker.cancel(pending);
    CHECK(pending.pending == 0);
    CHECK(back.start_writing(loan, 7, kSize) == nullptr);
  }
  SECTION("and a loan that is called in meanwhile stays pending") {
    REQUIRE(back.start_writing(loan, 7, kSize) != nullptr);
    asker.cancel(pending);
    link.sever(Loss::host);
    asker.collect_loans();
    CHECK(pending.pending == 1);
    SECTION("until the writing is over") {
      back.finish_writing();
    }
    SECTION("or the writer has died") {
      link.sever(Loss::endpoint);
    }
    SECTION("even if only its doorway shows that") {
      loans.release_all();
      answerer.reset();
    }
    asker.collect_loans();
    CHECK(pending.pending == 0);
    CHECK(pending.status == Status::canceled);
  }
  loans.release_all();
  asker.collect_loans();
  CHECK(pending.pending == 0);
  CHECK(asker.free(memory));
}

TEST_CASE("without more memory, sending goes on through the reserve slot", "[shm]") {
  FakePlatform platform;
  ShmLane writer(platform);
  ShmLane reader(platform);
  Link& link = connect(writer, reader);
  platform.out_of_shared_memory = true;
  Completion sends;
  Collector arrived;

  REQUIRE(link.send({}, pattern(100, 1), Payload::fresh, sends) == Status::ok);
  reader.poll(arrived);
  CHECK_FALSE(reader.wants_slots_back());
  REQUIRE(link.send({}, pattern(100, 2), Payload::fresh, sends) == Status::again);
  CHECK(reader.wants_slots_back());

  arrived.messages.at(0).detach();
  REQUIRE(link.send({}, pattern(100, 2), Payload::fresh, sends) == Status::ok);
  CHECK_FALSE(reader.wants_slots_back());
  reader.poll(arrived);
  CHECK((payload_of(arrived.messages.at(0)) == pattern(100, 1)));
  CHECK((payload_of(arrived.messages.at(1)) == pattern(100, 2)));
  arrived.release_all();
}

TEST_CASE("a link needs the offers of both ends", "[shm]") {
  FakePlatform platform;
  ShmLane early(platform);
  ShmLane late(platform);
  CHECK(early.offer(contact_of(late)) == Lane::Offer::made);
  
  CHECK(late.offer(contact_of(early)) == Lane::Offer::made);
  CHECK_NOTHROW(early.link(contact_of(late)));
  CHECK_THROWS_WITH(early.offer({0, 0, 2}), contains("cannot reach"));
}

TEST_CASE("a low file size limit is an error, not a signal", "[shm]") {
  CHECK(Child([] {
          const rlimit limit{64 * KiB, 64 * KiB};
          ::setrlimit(RLIMIT_FSIZE, &limit);
          FakePlatform platform;
          try {
            const ShmLane lane(platform);
          } catch (const Error& error) {
            expect(error.status() == Status::no_memory, "wrong status");
            return;
          }
          expect(false, "the lane opened");
        }).succeeds());
}

// Tagged apart, since only root can become another user.
TEST_CASE("memory is not shared with another user", "[.][root]") {
  FakePlatform platform;
  const ShmLane ours(platform);
  const std::string host = platform.host_identity();
  CHECK(Child([&] {
          expect(::seteuid(65534) == 0, "cannot change user");
          expect(platform.host_identity() != host, "another user counts as the same host");
          ShmLane theirs(platform);
          try {
            theirs.offer(contact_of(ours));
          } catch (const Error& error) {
            expect(std::string_view(error.what()).ends_with("another user"), error.what());
            return;
          }
          expect(false, "the offer was made");
        }).succeeds());
}

}  // namespace
}  // namespace sharp::test
