#include "lane/shm/shm_lane.hpp"

#include <sys/resource.h>

#include <deque>

#include "support/catch.hpp"
#include "support/child.hpp"
#include "support/fake_platform.hpp"
#include "support/messages.hpp"
#include "support/process_state.hpp"

namespace sharp::test {
namespace {

using shm::ShmLane;

Contact contact_of(const Lane& lane) {
  return {0, 0, lane.address()};
}

Link& connect(Lane& from, Lane& to) {
  from.connect(contact_of(to));
  to.connect(contact_of(from));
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
  REQUIRE(to_first.send({}, payload, SendHint::fresh, sends) == Status::ok);
  REQUIRE(to_second.send({}, payload, SendHint::same_as_last, sends) == Status::ok);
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
    REQUIRE(link.send({}, pattern(4 * KiB, 1), SendHint::fresh, sends) == Status::ok);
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
    REQUIRE(link.send({}, pattern(64 * KiB, seed), SendHint::single_reader, sends) == Status::ok);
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

TEST_CASE("a reply can be made in the slot of the message that it answers", "[shm]") {
  constexpr std::size_t kSize = 16 * KiB;
  FakePlatform platform;
  std::array<ShmLane, 2> lanes{ShmLane(platform), ShmLane(platform)};
  Link& link = connect(lanes[0], lanes[1]);
  Completion unused;
  const SendHint hint = GENERATE(SendHint::single_reader, SendHint::fresh);
  REQUIRE(link.send({}, pattern(kSize, 0), hint, unused) == Status::ok);
  // It goes back and forth, and neither end takes another.
  for (std::size_t turn = 1; turn < 6; ++turn) {
    const std::size_t committed = platform.committed;
    Collector arrived;
    REQUIRE(lanes[turn % 2].poll(arrived));
    Message& message = arrived.messages.at(0);
    CHECK(payload_of(message) == pattern(kSize, turn - 1));
    ZeroCopyLink& back = *message.from->zero_copy();
    std::byte* place = back.begin_direct_write(message, 0, kSize);
    REQUIRE(place == (hint == SendHint::single_reader ? message.payload().data() : nullptr));
    if (place == nullptr) return arrived.release_all();
    copy_bytes(place, pattern(kSize, turn));
    back.end_direct_write(message);
    REQUIRE(back.send_written(message, {}));
    arrived.release_all();
    CHECK(platform.committed == committed);
  }
}

TEST_CASE("a payload in the heap is read where it lies, until it is revoked", "[shm]") {
  FakePlatform platform;
  ShmLane writer(platform);
  ShmLane reader(platform);
  Link& link = connect(writer, reader);
  Completion pending;
  Collector arrived;
  CHECK_FALSE(link.zero_copy()->send_reference({}, pattern(16 * KiB, 1), {}, pending));

  const MutableBytes buffer(writer.allocate(16 * KiB, Contents::zeros), 16 * KiB);
  REQUIRE(link.zero_copy()->send_reference({}, buffer, {}, pending));
  REQUIRE(reader.poll(arrived));
  buffer[100] = std::byte{42};
  CHECK(arrived.messages.at(0).payload()[100] == std::byte{42});
  writer.collect_references();
  CHECK(pending.pending == 1);
  CHECK(arrived.messages.at(0).is_intact());

  const bool is_revoked = GENERATE(false, true);
  if (is_revoked) writer.cancel(pending);
  CHECK(arrived.messages.at(0).is_intact() == !is_revoked);
  arrived.release_all();
  writer.collect_references();
  CHECK(pending.pending == 0);
  CHECK(pending.status == (is_revoked ? Status::canceled : Status::ok));
  CHECK(writer.free(buffer.data()));
  CHECK_FALSE(writer.free(buffer.data()));
}

TEST_CASE("a direct write goes to its target, and nowhere else", "[shm]") {
  constexpr std::size_t kSize = 16 * KiB;
  FakePlatform platform;
  ShmLane asker(platform);
  auto answerer = std::make_unique<ShmLane>(platform);
  Link& link = connect(asker, *answerer);
  std::byte* memory = asker.allocate(2 * kSize, Contents::zeros);
  const MutableBytes place(memory + kSize, kSize);
  Completion pending;
  Collector references;
  REQUIRE(link.zero_copy()->send_reference({}, {memory, kSize}, {place.data(), 7}, pending));
  REQUIRE(answerer->poll(references));
  Message& reference = references.messages.at(0);
  REQUIRE(reference.offers_direct_write());

  Link& back = *reference.from;
  CHECK(back.zero_copy()->begin_direct_write(reference, 8, kSize) == nullptr);
  CHECK(back.zero_copy()->begin_direct_write(reference, 7, kSize + 1) == nullptr);
  SECTION("while the reference is valid") {
    const std::vector<std::byte> answer = pattern(kSize, 1);
    copy_bytes(back.zero_copy()->begin_direct_write(reference, 7, kSize), answer);
    back.zero_copy()->end_direct_write(reference);
    REQUIRE(back.zero_copy()->send_written(reference, {}));
    CHECK(std::ranges::equal(place, answer));
    Collector direct_writes;
    REQUIRE(asker.poll(direct_writes));
    CHECK(direct_writes.messages.at(0).payload().data() == place.data());
  }
  SECTION("and not once it has been revoked") {
    asker.cancel(pending);
    CHECK(pending.pending == 0);
    CHECK(back.zero_copy()->begin_direct_write(reference, 7, kSize) == nullptr);
  }
  SECTION("and a reference that is revoked meanwhile stays pending") {
    REQUIRE(back.zero_copy()->begin_direct_write(reference, 7, kSize) != nullptr);
    asker.cancel(pending);
    link.abort(Loss::host);
    asker.collect_references();
    CHECK(pending.pending == 1);
    SECTION("until the writing is over") {
      back.zero_copy()->end_direct_write(reference);
    }
    SECTION("or the writer has died") {
      link.abort(Loss::endpoint);
    }
    SECTION("even if only its descriptor-passing socket shows that") {
      references.release_all();
      answerer.reset();
    }
    asker.collect_references();
    CHECK(pending.pending == 0);
    CHECK(pending.status == Status::canceled);
  }
  references.release_all();
  asker.collect_references();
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

  REQUIRE(link.send({}, pattern(100, 1), SendHint::fresh, sends) == Status::ok);
  reader.poll(arrived);
  CHECK_FALSE(reader.wants_slots_back());
  REQUIRE(link.send({}, pattern(100, 2), SendHint::fresh, sends) == Status::again);
  CHECK(reader.wants_slots_back());

  arrived.messages.at(0).detach();
  REQUIRE(link.send({}, pattern(100, 2), SendHint::fresh, sends) == Status::ok);
  CHECK_FALSE(reader.wants_slots_back());
  reader.poll(arrived);
  CHECK((payload_of(arrived.messages.at(0)) == pattern(100, 1)));
  CHECK((payload_of(arrived.messages.at(1)) == pattern(100, 2)));
  arrived.release_all();
}

// As a join links the members that are not next to each other.
Link& link_on_demand(Lane& from, std::uint64_t address) {
  const Contact contact{0, 0, address, nullptr, false};
  REQUIRE(from.connect(contact) == Lane::Connect::already_linked);
  return from.link(contact);
}

TEST_CASE("a link takes shared memory and address space only once it is used", "[shm]") {
  FakePlatform platform;
  std::deque<ShmLane> lanes;
  for (int i = 0; i < 8; ++i) lanes.emplace_back(platform);
  const std::size_t committed = platform.committed;
  const std::size_t mapped = mapped_bytes("memfd:sharp");
  const std::size_t descriptors = count_entries("/proc/self/fd");
  for (ShmLane& from : lanes) {
    for (const ShmLane& to : lanes) link_on_demand(from, to.address());
  }
  CHECK(platform.committed == committed);
  CHECK(mapped_bytes("memfd:sharp") == mapped);

  Completion sends;
  REQUIRE(link_on_demand(lanes[0], lanes[1].address()).send({}, {}, SendHint::fresh, sends) ==
          Status::ok);
  Message message;
  CHECK(link_on_demand(lanes[1], lanes[0].address()).receive(message));
  CHECK(platform.committed - committed == shm::round_to_pages(sizeof(shm::Outbox)));
  CHECK(mapped_bytes("memfd:sharp") - mapped <= 4 * shm::page_size());
  CHECK(count_entries("/proc/self/fd") == descriptors);
}

TEST_CASE("first messages arrive although their sender has closed since", "[shm]") {
  FakePlatform platform;
  ShmLane reader(platform);
  auto writer = std::make_unique<ShmLane>(platform);
  Link& in = link_on_demand(reader, writer->address());
  Link& out = link_on_demand(*writer, reader.address());
  Completion sends;
  constexpr std::uint32_t kMessages = 10;  // They fill several windows.
  for (std::uint32_t seed = 0; seed < kMessages; ++seed) {
    REQUIRE(out.send({}, pattern(256 * KiB, seed), SendHint::fresh, sends) == Status::ok);
  }
  writer.reset();
  for (std::uint32_t seed = 0; seed < kMessages; ++seed) {
    Message message;
    REQUIRE(in.receive(message));
    CHECK((payload_of(message) == pattern(256 * KiB, seed)));
  }
}

TEST_CASE("a payload is referenced from anywhere in a large heap", "[shm]") {
  FakePlatform platform;
  ShmLane writer(platform);
  ShmLane reader(platform);
  Link& in = link_on_demand(reader, writer.address());
  Link& out = link_on_demand(writer, reader.address());
  constexpr std::size_t kWindow = shm::Heap::kWindowSize;
  std::byte* buffer = writer.allocate(3 * kWindow, Contents::any);
  Completion references;
  for (const std::size_t at : {2 * kWindow - 100 * KiB, 0UL, 2 * kWindow + 1}) {
    const std::vector<std::byte> payload = pattern(256 * KiB, at);
    copy_bytes(buffer + at, payload);
    REQUIRE(out.zero_copy()->send_reference({}, {buffer + at, payload.size()}, {}, references));
    Message message;
    REQUIRE(in.receive(message));
    CHECK((payload_of(message) == payload));
    message.release();
  }
  writer.collect_references();
  CHECK(references.pending == 0);
  CHECK(writer.free(buffer));
}

// Tagged apart, since a sanitizer cannot run under these limits.
TEST_CASE("a message that cannot be taken in says why, and is not lost", "[.][limits]") {
  const auto [resource, words] = GENERATE(std::pair(RLIMIT_NOFILE, "raise ulimit -n"),
                                          std::pair(RLIMIT_AS, "cannot map shared memory"));
  FakePlatform platform;
  ShmLane writer(platform);
  ShmLane reader(platform);
  Link& in = link_on_demand(reader, writer.address());
  Completion sends;
  REQUIRE(link_on_demand(writer, reader.address()).send({}, {}, SendHint::fresh, sends) ==
          Status::ok);

  rlimit usual{};
  ::getrlimit(resource, &usual);
  const rlimit scarce{3, usual.rlim_max};
  Message message;
  std::string failure;
  failure.reserve(1000);
  ::setrlimit(resource, &scarce);
  try {
    in.receive(message);
  } catch (const Error& error) {
    failure = error.what();
  }
  ::setrlimit(resource, &usual);
  CHECK_THAT(failure, contains(words));
  CHECK(in.receive(message));
}

TEST_CASE("a lane that a join abandons unmaps what no message needs, and still works", "[shm]") {
  FakePlatform platform;
  ShmLane writer(platform);
  ShmLane reader(platform);
  Link& out = connect(writer, reader);
  Link& back = reader.link(contact_of(writer));
  const std::size_t mapped = mapped_bytes("memfd:sharp");
  Completion sends;
  Collector arrived;
  for (std::uint32_t seed = 0; seed < 2; ++seed) {
    REQUIRE(out.send({}, pattern(KiB, seed), SendHint::single_reader, sends) == Status::ok);
    REQUIRE(reader.poll(arrived));
    reader.release_unused();
    CHECK((payload_of(arrived.messages.at(0)) == pattern(KiB, seed)));
    arrived.release_all();
    reader.release_unused();
    CHECK(mapped_bytes("memfd:sharp") == mapped);
  }
  // The slots that the reader has kept are among them.
  REQUIRE(back.send({}, pattern(KiB, 2), SendHint::single_reader, sends) == Status::ok);
  REQUIRE(writer.poll(arrived));
  CHECK((payload_of(arrived.messages.at(0)) == pattern(KiB, 2)));
}

TEST_CASE("a reader without shared buffers maps a bounded part of a peer's", "[shm]") {
  struct Uncommitted : FakePlatform {
    int commit_shared_memory(int /*fd*/, std::size_t /*at*/, std::size_t /*size*/) override {
      return 0;
    }
  } platform;
  ShmLane writer(platform);
  ShmLane reader(platform);
  Link& link = connect(writer, reader);
  constexpr std::size_t kSize = 2048 * MiB;
  std::byte* buffer = writer.allocate(kSize, Contents::any);
  const std::size_t mapped = mapped_bytes("sharp-heap");
  Completion references;
  Collector arrived;
  for (std::size_t at = 0; at < kSize; at += shm::Heap::kWindowSize) {
    copy_bytes(buffer + at, pattern(KiB, at));
    REQUIRE(link.zero_copy()->send_reference({}, {buffer + at, KiB}, {}, references));
    REQUIRE(reader.poll(arrived));
    REQUIRE((payload_of(arrived.messages.at(0)) == pattern(KiB, at)));
    arrived.release_all();
    REQUIRE(mapped_bytes("sharp-heap") - mapped <= shm::WindowBudget::kWithoutLimit);
  }
  writer.collect_references();
  CHECK(references.pending == 0);
  CHECK(writer.free(buffer));
}

TEST_CASE("a reader leaves no descriptor in flight to a sender that does not poll", "[shm]") {
  CHECK(Child([] {
          // Root is exempt from the limit on descriptors in flight.
          expect(::geteuid() != 0 || ::setuid(65534) == 0, "cannot change user");
          FakePlatform platform;
          std::deque<ShmLane> lanes;
          for (int i = 0; i < 16; ++i) lanes.emplace_back(platform);
          const rlimit limit{160, 160};
          expect(::setrlimit(RLIMIT_NOFILE, &limit) == 0, "cannot lower the limit");
          Completion sends;
          for (std::size_t root = 0; root < 8; ++root) {
            for (std::size_t other = root + 1; other < lanes.size(); ++other) {
              ShmLane& leaf = lanes[other];
              Message message;
              expect(leaf.link({0, 0, lanes[root].address(), nullptr, false})
                                 .send({}, {}, SendHint::fresh, sends) == Status::ok &&
                         lanes[root].link({0, 0, leaf.address(), nullptr, false}).receive(message),
                     "a message is held up");
            }
          }
        }).succeeds());
}

TEST_CASE("a join learns that a member cannot be reached, each time", "[shm]") {
  FakePlatform platform;
  ShmLane lane(platform);
  for (int join = 0; join < 2; ++join) {
    CHECK_THROWS_WITH(lane.connect({0, 0, 2}), contains("cannot reach"));
  }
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
            theirs.connect(contact_of(ours));
          } catch (const Error& error) {
            expect(std::string_view(error.what()).ends_with("another user"), error.what());
            return;
          }
          expect(false, "the handshake was sent");
        }).succeeds());
}

}  // namespace
}  // namespace sharp::test
