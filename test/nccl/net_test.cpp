#include <netinet/in.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <future>

#include "connections.hpp"
#include "nccl/address.hpp"
#include "support/catch.hpp"
#include "support/child.hpp"
#include "support/deadline.hpp"
#include "tools/trace/reading.hpp"

namespace sharp::test {
namespace {

// That all ranks have opened.
std::size_t endpoints_in(const NcclJob& job) {
  std::size_t endpoints = 0;
  for (const auto& entry : std::filesystem::directory_iterator(job.traces())) {
    std::ifstream file(entry.path());
    file.seekg(sizeof(sharp_trace_header));
    for (sharp_trace_record record; file.read(reinterpret_cast<char*>(&record), sizeof record);) {
      endpoints += record.type == SHARP_TRACE_ENDPOINT ? 1 : 0;
    }
  }
  return endpoints;
}

TEST_CASE("each version of the net interface carries messages over the provider") {
  const int version = GENERATE(range(8, 13));
  CAPTURE(version);
  NcclJob job(2);
  REQUIRE(job.run([&](std::size_t rank) {
    const Plugin plugin(version);
    std::optional<RingLinks> links;
    on_another_thread([&] { links.emplace(plugin, job, rank); });

    std::array<std::byte, 8> memory{};
    void* region = nullptr;
    void* request = &region;
    expect(plugin.net.register_memory(links->sender, &memory, 8, 2, &region) ==
               Result::invalid_argument,
           "device memory was registered");
    ok(plugin.net.register_memory(links->sender, &memory, 8, nccl::kHostPointer, &region));
    ok(plugin.net.flush(links->receiver, 0, nullptr, nullptr, nullptr, &request));
    expect(request == nullptr, "a flush has to be waited for");

    on_another_thread([&] { links->pass_round({0, 1, 16384, 16385, 7, 1 << 20, 100}, 1); });
    ok(plugin.net.deregister_memory(links->sender, region));
    links->close();
    plugin.finalize();
  }));
  CHECK(summary_of(job.traces())["point_to_point"]["received"]["bytes"] > 2 << 20);
}

TEST_CASE("connections to one address get endpoints of their own, and others share them") {
  NcclJob job(3);
  REQUIRE(job.run([&](std::size_t rank) {
    const Plugin plugin(12);
    std::vector<RingLinks> all;
    for (const std::size_t hop : {1U, 1U, 2U, 2U}) all.emplace_back(plugin, job, rank, hop);
    all[0].close();
    all[0] = RingLinks(plugin, job, rank, 1);

    // They share a listening endpoint, and so its queues.
    std::vector<std::future<void>> threads;
    for (unsigned i = 0; i < all.size(); ++i) {
      threads.push_back(std::async(std::launch::async, [&, i] {
        all[i].pass_round(std::vector<std::size_t>(32, 20000), i);
      }));
    }
    for (auto& thread : threads) thread.get();
    for (const RingLinks& links : all) links.close();
    plugin.finalize();
  }));
  CHECK(endpoints_in(job) == 3UL * (1 + 2));
}

TEST_CASE("a sender is held back until its receiver catches up") {
  NcclJob job(2);
  CHECK(job.run([&](std::size_t rank) {
    const Plugin plugin(12);
    const RingLinks links(plugin, job, rank);
    constexpr std::uint64_t kMessages = 20000;  // Enough for their numbers to go round.
    std::uint64_t number = 0;
    std::uint64_t value = 0;
    const auto bytes = std::as_writable_bytes(std::span(&value, 1));
    for (void* request = nullptr; rank == 0 && number < 1000; value = ++number) {
      ok(plugin.send(links.sender, bytes, &request));
      if (request == nullptr) break;
      plugin.finish_transfer(request);
    }
    expect(rank == 1 || number == 256, "the sender did not stop at its window");
    job.barrier();
    for (; number < kMessages; value = ++number) {
      if (rank == 1) value = 0;
      plugin.finish_transfer(links.start(rank == 0, bytes));
      expect(value == number, "the messages are out of order");
    }
    links.close();
  }));
}

TEST_CASE("an abort leaves its buffers and other connections alone") {
  NcclJob job(2);
  CHECK(job.run([&](std::size_t rank) {
    Plugin plugin(12);
    const RingLinks lasting(plugin, job, rank);
    const RingLinks doomed(plugin, job, rank);
    // As in NCCL, the memory goes before the connection closes.
    const auto abort_with = [&](bool sends, Data& buffer) {
      void* side = sends ? doomed.sender : doomed.receiver;
      ok(plugin.net.register_memory(side, buffer.data(), buffer.size(), nccl::kHostPointer,
                                    &plugin.region));
      doomed.start(sends, buffer);
      ok(plugin.net.deregister_memory(side, std::exchange(plugin.region, nullptr)));
    };
    Data buffer(100);
    if (rank == 1) abort_with(false, buffer);
    job.barrier();
    if (rank == 0) {
      Data late(100, std::byte{1});
      plugin.finish_transfer(doomed.start(true, late));
      Data stuck(32 << 20);
      abort_with(true, stuck);
    }
    job.barrier();
    lasting.pass_round({5, 100000}, 1);
    expect(buffer == Data(100), "a buffer was written after it had been deregistered");
    doomed.close();
    RingLinks(plugin, job, rank).pass_round({5, 100000}, 2);
    plugin.finalize();
  }));
}

TEST_CASE("messages that were never received do not block the next connection") {
  NcclJob job(2);
  REQUIRE(job.run([&](std::size_t rank) {
    const Plugin plugin(12);
    const RingLinks first(plugin, job, rank);
    Data unwanted(100);
    for (int i = 0; i < 200; ++i) plugin.finish_transfer(first.start(true, unwanted));
    first.close();
    RingLinks(plugin, job, rank).pass_round({5, 100000}, 1);
  }));
  CHECK(endpoints_in(job) == 2UL * (1 + 1));
}

TEST_CASE("the net half refuses bad arguments, and says why") {
  NcclJob job(1);
  CHECK(job.run([&](std::size_t rank) {
    const Plugin plugin(12);
    const auto is_refused = [](Result result, const char* reason) {
      expect(result == Result::invalid_argument && last_warning().find(reason) != std::string::npos,
             reason);
    };
    NcclHandle junk{};
    void* comm = nullptr;
    is_refused(plugin.listen(-1, junk, &comm), "no such device");
    is_refused(plugin.connect(junk, &comm), "not from this release");

    const RingLinks links(plugin, job, rank);
    Data longer(100);
    Data shorter(10);
    void* request = links.start(false, shorter);
    plugin.finish_transfer(links.start(true, longer));
    Result result = Result::success;
    int done = 0;
    poll_until([&] { result = plugin.net.test(request, &done, nullptr); },
               [&] { return done != 0 || result != Result::success; });
    is_refused(result, "longer than the 10 bytes");
    links.close();
  }));
}

TEST_CASE("without a provider, the plugin fails to start, and NCCL goes on to the next") {
  NcclJob job(1);
  CHECK(job.run([](std::size_t) {
    set_variable("FI_SHARP_IFACE", "nonesuch");
    expect_failure([] { Plugin{12}; }, "NET/sharp: fi_getinfo");
  }));
}

TEST_CASE("a listener that is left open has no thread once the process exits") {
  Child child([] {
    static const auto count_threads = [] {
      return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task"));
    };
    static std::ptrdiff_t without_listener = 0;
    // This runs after the plugin's own handler. A joined thread may be listed a little longer.
    expect(std::atexit([] {
             poll_until([] {}, [] { return count_threads() == without_listener; });
             ::_exit(0);
           }) == 0,
           "atexit failed");
    const Plugin plugin(12);
    NcclHandle handle{};
    void* listener = nullptr;
    ok(plugin.listen(0, handle, &listener));
    without_listener = count_threads() - 1;
    std::exit(1);  // NOLINT(concurrency-mt-unsafe)
  });
  CHECK(child.succeeds());
}

TEST_CASE("connecting to a rank that does not answer fails, and names it and the interface") {
  const bool is_collnet = GENERATE(false, true);
  CAPTURE(is_collnet);
  NcclJob job(2);
  CHECK(job.run([&](std::size_t rank) {
    set_variable("FI_SHARP_TIMEOUT", "300ms");
    const Plugin plugin(12);
    NcclHandle own{};
    void* listener = nullptr;
    ok((is_collnet ? plugin.listen_for_group : plugin.listen)(0, own, &listener));
    const auto peer_port = [&](const NcclHandle& handle) {
      const auto name = nccl::Handle::read(handle.data()).address.bytes;
      return ':' + std::to_string(ntohs(sharp::load<sockaddr_in>(name.data()).sin_port));
    };
    if (rank == 1)
      ok((is_collnet ? plugin.collnet.close_listener : plugin.net.close_listener)(listener));
    std::vector<NcclHandle> handles = job.exchange(rank, own);
    const auto connect = [&] {
      void* comm = nullptr;
      std::array<void*, 2> both{handles[0].data(), handles[1].data()};
      if (is_collnet) return ok(plugin.collnet.connect(both.data(), 2, 0, listener, &comm));
      poll_until([&] { ok(plugin.connect(handles[1], &comm)); }, [&] { return comm != nullptr; });
    };
    if (rank == 0) {
      expect_failure(connect, " on lo could not connect to .*127.0.0.1" + peer_port(handles[1]) +
                                  ": .*NCCL_SOCKET_IFNAME");
    }
    job.barrier();
  }));
}

TEST_CASE("a sender connects while NCCL keeps its peer waiting for a third rank") {
  NcclJob job(2);
  CHECK(job.run([&](std::size_t rank) {
    const Plugin plugin(12);
    NcclHandle own{};
    void* listener = nullptr;
    ok(plugin.listen(0, own, &listener));
    NcclHandle peer = job.exchange(rank, own)[1 - rank];
    RingLinks links(plugin);
    poll_until([&] { ok(plugin.connect(peer, &links.sender)); },
               [&] { return links.sender != nullptr; });
    job.barrier();
    void* offload = nullptr;
    poll_until([&] { ok(plugin.net.accept(listener, &links.receiver, &offload)); },
               [&] { return links.receiver != nullptr; });
    ok(plugin.net.close_listener(listener));
    links.pass_round({5, 100000}, 1);
    links.close();
  }));
}

}  // namespace
}  // namespace sharp::test
