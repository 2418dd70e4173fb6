#include "lane/shm/shm_lane.hpp"

#include <sys/mman.h>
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

TEST_CASE("slots are reused, and a reader cannot write to them", "[shm]") {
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

  // NOLINTNEXTLINE(*-const-cast): to show that it cannot be done.
  void* slot = const_cast<std::byte*>(arrived.messages.at(0).payload().data());
  CHECK(::mprotect(slot, 4 * KiB, PROT_READ | PROT_WRITE) != 0);
  CHECK(errno == EACCES);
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
  CHECK_THROWS_WITH(early.link(contact_of(late)), contains("has not arrived"));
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
