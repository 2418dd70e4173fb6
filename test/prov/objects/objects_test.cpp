// Queues, memory regions, and the order in which objects close.

#include <array>
#include <csignal>
#include <thread>

#include "support/catch.hpp"
#include "support/refusal.hpp"
#include "support/world.hpp"

namespace sharp::test {
namespace {

TEST_CASE("objects in use refuse to close, and go on working", "[objects]") {
  World world(2);
  const Team team = world.join();
  const Node& node = world[0];
  for (fid* object :
       {&node.av->fid, &node.cq->fid, &node.eq->fid, &node.domain->fid, &node.fabric->fid}) {
    check_refusal(FI_EBUSY, "still in use", [&] { return fi_close(object); });
  }
  CHECK(world.reduces_correctly(team, 10));
}

TEST_CASE("objects close once their dependants have, and leave no descriptor", "[objects]") {
  static_cast<void>(Node());  // libfabric keeps some for good.
  const std::size_t descriptors = count_entries("/proc/self/fd");
  {
    World world(2);
    const Team team = world.join();  // Outlives all the rest.
    Node& node = world[0];
    client::Open<fid_av_set> set = node.make_set(node.address_of);
    const auto close = [](auto& object) { return fi_close(&object.release()->fid); };
    CHECK(close(node.ep) == 0);
    check_refusal(FI_EBUSY, "AV sets", [&] { return fi_close(&node.av->fid); });
    CHECK(close(set) == 0);
    CHECK(close(node.av) == 0);
    CHECK(close(node.cq) == 0);
    CHECK(close(node.domain) == 0);
    CHECK(close(node.eq) == 0);
    CHECK(close(node.fabric) == 0);
  }
  CHECK(count_entries("/proc/self/fd") == descriptors);
}

#if SHARP_HAVE_UCX
TEST_CASE("loading UCX leaves the program's signals alone", "[objects]") {
  const auto before = std::signal(SIGHUP, SIG_DFL);
  World world(1, {.settings = {{"FI_SHARP_LANES", "ucx"}}});
  CHECK(world[0].lane_state("ucx").why_off == nullptr);
  CHECK(std::signal(SIGHUP, before) == SIG_DFL);
}
#endif

TEST_CASE("memory can be registered, and its descriptor used", "[objects]") {
  World world(1);
  const Team team = world.join();
  fid_domain* domain = world[0].domain.get();
  std::array<int, 4> data{1, 2, 0, 0};
  fid_mr* region = nullptr;
  const auto reg = [&](const void* buffer, std::uint64_t access) {
    return fi_mr_reg(domain, buffer, sizeof data, access, 0, 42, 0, &region, &data);
  };

  REQUIRE(reg(data.data(), FI_COLLECTIVE | FI_REMOTE_READ) == 0);
  client::Open<fid_mr> first(region);
  CHECK(fi_mr_key(region) == 42);
  CHECK(region->fid.context == &data);
  Call call;
  REQUIRE(fi_allreduce(world[0].ep.get(), data.data(), 2, fi_mr_desc(region), &data[2],
                       fi_mr_desc(region), team[0].address, FI_INT32, FI_SUM, 0, &call) == 0);
  CHECK(world.await(call) == 0);
  CHECK(data == std::array{1, 2, 1, 2});

  check_refusal(FI_ENOKEY, "in use", [&] { return reg(data.data(), FI_REMOTE_WRITE); });
  check_refusal(FI_EINVAL, "null", [&] { return reg(nullptr, FI_SEND); });
  first.reset();
  REQUIRE(reg(data.data(), FI_REMOTE_WRITE) == 0);
  CHECK(fi_close(&region->fid) == 0);
}

TEST_CASE("an endpoint needs its AV and CQ before it is enabled, and takes no foreign ones",
          "[objects]") {
  const Node node;
  const Node other;
  fid_ep* handle = nullptr;
  REQUIRE(fi_endpoint(node.domain.get(), node.info.get(), &handle, nullptr) == 0);
  const client::Open<fid_ep> ep(handle);
  check_refusal(FI_EOPBADSTATE, "fi_enable", [&] { return fi_barrier(handle, 0, nullptr); });
  check_refusal(FI_ENOAV, "AV", [&] { return fi_enable(handle); });
  check_refusal(FI_EINVAL, "same domain", [&] { return fi_ep_bind(handle, &other.av->fid, 0); });
  REQUIRE(fi_ep_bind(handle, &node.av->fid, 0) == 0);
  REQUIRE(fi_ep_bind(handle, &node.cq->fid, FI_RECV) == 0);
  check_refusal(FI_ENOCQ, "FI_TRANSMIT", [&] { return fi_enable(handle); });
  REQUIRE(fi_ep_bind(handle, &node.cq->fid, FI_TRANSMIT) == 0);
  CHECK(fi_enable(handle) == 0);
}

// A group of one, joined by blocking on the EQ alone.
client::Open<fid_mc> join_alone(const client::Client& client) {
  fid_mc* handle = nullptr;
  int context = 0;
  const std::array members{client.insert(client.name())};
  REQUIRE(fi_join_collective(client.ep.get(), FI_ADDR_NOTAVAIL, client.make_set(members).get(), 0,
                             &handle, &context) == 0);
  std::uint32_t event = 0;
  fi_eq_entry entry{};
  REQUIRE(fi_eq_sread(client.eq.get(), &event, &entry, sizeof entry, 60000, 0) == sizeof entry);
  CHECK(event == FI_JOIN_COMPLETE);
  CHECK(entry.fid == &handle->fid);
  CHECK(entry.context == &context);
  return client::Open<fid_mc>(handle);
}

TEST_CASE("each CQ format gets entries of its own size, in order, however many", "[objects]") {
  const auto [format, words] =
      GENERATE(std::pair(FI_CQ_FORMAT_UNSPEC, 1UL), std::pair(FI_CQ_FORMAT_MSG, 3UL),
               std::pair(FI_CQ_FORMAT_DATA, 5UL), std::pair(FI_CQ_FORMAT_TAGGED, 6UL));
  const client::Client client({.node = "127.0.0.1", .cq_format = format});
  const client::Open<fid_mc> group = join_alone(client);
  std::vector<char> contexts(5000);
  for (char& context : contexts) {
    REQUIRE(fi_barrier(client.ep.get(), fi_mc_addr(group.get()), &context) == 0);
  }

  std::vector<std::uintptr_t> entries(contexts.size() * words + 1, 77);
  REQUIRE(fi_cq_read(client.cq.get(), entries.data(), contexts.size() + 1) == std::ssize(contexts));
  for (std::size_t i = 0; i < contexts.size(); ++i) {
    REQUIRE(entries[i * words] == reinterpret_cast<std::uintptr_t>(&contexts[i]));
    if (words > 1) REQUIRE(entries[i * words + 1] == FI_COLLECTIVE);
  }
  CHECK(entries.back() == 77);
}

TEST_CASE("with selective completion only flagged collectives report success", "[objects]") {
  World world(2, {.client = {.cq_bind_flags = FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION}});
  const Team team = world.join();
  Call silent;
  std::vector<Call> flagged(2);
  for (const std::size_t rank : {0U, 1U}) {
    REQUIRE(team[rank].barrier(silent) == 0);
    REQUIRE(fi_barrier2(world[rank].ep.get(), team[rank].address, FI_COMPLETION, &flagged[rank]) ==
            0);
  }
  world.await_all(flagged);
  CHECK(silent.completions == 0);
}

TEST_CASE("blocking reads time out, and can be woken", "[objects]") {
  const Node node;
  fi_cq_tagged_entry entry{};
  std::uint32_t event = 0;
  CHECK(fi_cq_sread(node.cq.get(), &entry, 1, nullptr, 5) == -FI_EAGAIN);
  CHECK(fi_eq_sread(node.eq.get(), &event, &entry, sizeof entry, 5, 0) == -FI_EAGAIN);
  const std::jthread waker([&] { fi_cq_signal(node.cq.get()); });
  CHECK(fi_cq_sread(node.cq.get(), &entry, 1, nullptr, -1) == -FI_EAGAIN);
}

TEST_CASE("the application's own events can be written, peeked at and read", "[objects]") {
  const Node node;
  fid_eq* eq = node.eq.get();
  const fi_eq_entry written{&eq->fid, nullptr, 7};
  REQUIRE(fi_eq_write(eq, FI_NOTIFY, &written, sizeof written, 0) == sizeof written);
  std::uint32_t event = FI_SHUTDOWN;
  fi_eq_entry entry{};
  fi_eq_err_entry error{};
  CHECK(fi_eq_readerr(eq, &error, 0) == -FI_EAGAIN);
  check_refusal(FI_ETOOSMALL, "needs 24 bytes",
                [&] { return fi_eq_read(eq, &event, &entry, 8, 0); });
  CHECK(fi_eq_read(eq, &event, &entry, sizeof entry, FI_PEEK) == sizeof entry);
  CHECK(fi_eq_read(eq, &event, &entry, sizeof entry, 0) == sizeof entry);
  CHECK(event == FI_NOTIFY);
  CHECK(entry.data == 7);
  CHECK(fi_eq_read(eq, &event, &entry, sizeof entry, 0) == -FI_EAGAIN);
}

TEST_CASE("an error entry is as long as the caller's API version says, and fills its buffer",
          "[objects]") {
  World world(2);
  Team team = world.join();
  Call call;
  REQUIRE(team[0].barrier(call) == 0);
  team[0].handle.reset();

  const std::uint32_t version = GENERATE(FI_VERSION(1, 17), FI_VERSION(1, 20));
  world[0].fabric->api_version = version;
  std::array<char, 12> text{};
  std::array<std::uint64_t, 12> words{};  // src_addr is the eleventh.
  auto* entry = reinterpret_cast<fi_cq_err_entry*>(words.data());
  entry->err_data = text.data();
  entry->err_data_size = text.size();
  REQUIRE(fi_cq_read(world[0].cq.get(), words.data(), 1) == -FI_EAVAIL);
  REQUIRE(fi_cq_readerr(world[0].cq.get(), entry, 0) == 1);
  CHECK(entry->op_context == &call);
  CHECK(entry->err == FI_ECANCELED);
  CHECK(entry->flags == FI_COLLECTIVE);
  CHECK(text.data() == std::string("rank 0 clos"));
  CHECK(words[10] == (version < FI_VERSION(1, 20) ? 0 : FI_ADDR_NOTAVAIL));
}

}  // namespace
}  // namespace sharp::test
