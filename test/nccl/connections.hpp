#pragma once

#include <algorithm>
#include <thread>
#include <utility>
#include <vector>

#include "driver.hpp"
#include "support/deadline.hpp"

// Connects the ranks of an NcclJob as NCCL does.
namespace sharp::test {

// A rank's connection to the next rank, and the one from the rank before.
struct RingLinks {
  explicit RingLinks(const Plugin& loaded) : plugin(&loaded) {}
  RingLinks(const Plugin& loaded, NcclJob& job, std::size_t rank, std::size_t hop = 1)
      : plugin(&loaded) {
    NcclHandle own{};
    void* listener = nullptr;
    ok(plugin->listen(0, own, &listener));
    std::vector<NcclHandle> handles = job.exchange(rank, own);
    const auto try_both = [&] {
      void* offload = nullptr;
      if (sender == nullptr) ok(plugin->connect(handles[(rank + hop) % handles.size()], &sender));
      if (receiver == nullptr) ok(plugin->net.accept(listener, &receiver, &offload));
      std::this_thread::yield();
    };
    poll_until(try_both, [&] { return sender != nullptr && receiver != nullptr; });
    ok(plugin->net.close_listener(listener));
  }

  void close() const {
    ok(plugin->net.close_sender(sender));
    ok(plugin->net.close_receiver(receiver));
  }

  // Asks until the plugin takes it.
  void* start(bool sends, std::span<std::byte> buffer) const {
    void* request = nullptr;
    poll_until(
        [&] {
          ok(sends ? plugin->send(sender, buffer, &request)
                   : plugin->receive(receiver, buffer, &request));
        },
        [&] { return request != nullptr; });
    return request;
  }

  // Sends messages of those sizes round the ring, all at once, into buffers that are longer.
  void pass_round(const std::vector<std::size_t>& sizes, unsigned seed) const {
    std::mt19937_64 random(seed);
    std::vector<Data> sent;
    std::vector<Data> received;
    std::vector<void*> requests;
    for (const std::size_t size : sizes) {
      sent.push_back(awkward_values(DataType::uint8, size, random));
      received.emplace_back(size + 9);
      requests.push_back(start(true, sent.back()));
      requests.push_back(start(false, received.back()));
    }
    const auto test_all = [&] {
      for (std::size_t i = 0; i < requests.size(); ++i) {
        int done = 0;
        int size = -1;
        if (requests[i] != nullptr) ok(plugin->net.test(requests[i], &done, &size));
        if (done == 0) continue;
        expect(std::cmp_equal(size, sizes[i / 2]), "a message has the wrong size");
        requests[i] = nullptr;
      }
      std::this_thread::yield();
    };
    poll_until(test_all, [&] { return std::ranges::none_of(requests, std::identity()); });
    for (Data& data : sent) data.resize(data.size() + 9);
    expect(received == sent, "a message has the wrong bytes");
  }

  const Plugin* plugin;
  void* sender = nullptr;
  void* receiver = nullptr;
};

// What NCCL's service thread does.
inline void* connect_group(const Plugin& plugin, NcclJob& job, std::size_t rank,
                           bool shuffled = false, int device = 0) {
  void* group = nullptr;
  on_another_thread([&] {
    NcclHandle own{};
    void* listener = nullptr;
    ok(plugin.listen_for_group(device, own, &listener));
    std::vector<NcclHandle> handles = job.exchange(rank, own);
    if (shuffled) std::swap(handles.front(), handles.back());
    std::vector<void*> pointers;
    for (NcclHandle& handle : handles) pointers.push_back(handle.data());
    ok(plugin.collnet.connect(pointers.data(), static_cast<int>(pointers.size()),
                              static_cast<int>(rank), listener, &group));
    ok(plugin.collnet.close_listener(listener));
  });
  job.barrier();  // Nothing calls the plugin now, so a rank that is done must owe nothing.
  return group;
}

}  // namespace sharp::test
