// libsharp-client.so, with each rank's endpoint in this process. test/python has the rest.

#include <rdma/fi_errno.h>
#include <sharp/ext.h>

#include <array>
#include <future>
#include <memory>
#include <vector>

#include "client/api/sharp_client.h"
#include "support/catch.hpp"

namespace sharp::test {
namespace {

using Catch::Matchers::Matches;

constexpr int kPatient = 60'000;  // Milliseconds.

struct ThreeClients {
  static constexpr std::size_t kSize = 3;
  static constexpr std::array<std::size_t, kSize> kJobRanks{70, 50, 60};

  ThreeClients() {
    std::array<std::array<char, SHARP_CLIENT_NAME_SIZE>, kSize> names{};
    std::array<const void*, kSize> pointers{};
    std::array<std::size_t, kSize> sizes{};
    for (std::size_t rank = 0; rank < kSize; ++rank) {
      const std::int64_t size =
          sharp_client_open(&clients[rank], names[rank].data(), nullptr, nullptr);
      REQUIRE(size > 0);
      owners.emplace_back(clients[rank], sharp_client_destroy);
      pointers[rank] = names[rank].data();
      sizes[rank] = static_cast<std::size_t>(size);
    }
    std::array<std::future<std::int64_t>, kSize> joins;
    for (std::size_t rank = 0; rank < kSize; ++rank) {
      joins[rank] = std::async(std::launch::async, sharp_client_join, clients[rank],
                               pointers.data(), sizes.data(), kJobRanks.data(), kSize, 100, 60);
    }
    for (std::size_t rank = 0; rank < kSize; ++rank) {
      REQUIRE((groups[rank] = joins[rank].get()) > 0);
    }
  }

  std::int64_t sum(std::size_t rank, std::vector<int>& values) {
    return sharp_client_collective(clients[rank], groups[rank], FI_ALLREDUCE, FI_INT32, FI_SUM, 0,
                                   values.data(), values.data(), values.size(), nullptr, nullptr);
  }

  std::int64_t finish(std::size_t rank, std::int64_t request) {
    if (request <= 0) return request;
    const std::int64_t status = sharp_client_wait(clients[rank], request, kPatient);
    sharp_client_release(clients[rank], request);
    return status;
  }

  std::vector<std::vector<int>> data{kSize, std::vector<int>(100'003, 2)};
  std::array<sharp_client*, kSize> clients{};
  std::vector<std::unique_ptr<sharp_client, void (*)(sharp_client*)>> owners;
  std::array<std::int64_t, kSize> groups{};
};

TEST_CASE_METHOD(ThreeClients,
                 "two threads wait for one request, and a watched one is given once") {
  REQUIRE(sharp_client_is_on_one_host(clients[0], groups[0]) == 1);
  const std::int64_t request = sum(0, data[0]);
  REQUIRE(sharp_client_watch(clients[0], request) == 0);
  REQUIRE(sharp_client_wait(clients[0], request, 1) == -FI_EINPROGRESS);
  auto watcher = std::async(std::launch::async, sharp_client_wait_watched, clients[0], kPatient);
  const std::array others{sum(1, data[1]), sum(2, data[2])};
  REQUIRE(finish(0, request) == 0);
  REQUIRE(watcher.get() == request);
  REQUIRE(sharp_client_wait_watched(clients[0], 0) == -FI_EINPROGRESS);
  REQUIRE(sharp_client_wait(clients[0], request, 0) == -FI_ENOENT);
  REQUIRE(finish(1, others[0]) == 0);
  REQUIRE(finish(2, others[1]) == 0);
  for (const std::vector<int>& sums : data) REQUIRE((sums == std::vector<int>(sums.size(), 6)));
}

TEST_CASE_METHOD(ThreeClients, "a receive from any source takes the message with its tag") {
  const std::size_t count = GENERATE(0UL, 1UL, 100'003UL);
  const std::size_t size = count * sizeof(int);
  std::ranges::fill(data[2], 9);
  const std::int64_t any =
      sharp_client_receive(clients[0], groups[0], SHARP_CLIENT_ANY_SOURCE, 5, data[0].data(), size);
  REQUIRE(sharp_client_send(clients[1], groups[1], 0, 4, data[1].data(), size) >= 0);
  REQUIRE(sharp_client_wait(clients[0], any, 20) == -FI_EINPROGRESS);
  const std::int64_t send = sharp_client_send(clients[2], groups[2], 0, 5, data[2].data(), size);
  REQUIRE(finish(0, any) == 2);
  REQUIRE(finish(2, send) == 0);
  REQUIRE(std::ranges::count(data[0], 9) == static_cast<std::ptrdiff_t>(count));
}

TEST_CASE_METHOD(ThreeClients, "a diagnosis has the job's ranks, and may fail all members") {
  const std::array<std::size_t, 2> ranks{2, 1};
  for (const std::size_t rank : ranks) {
    groups[rank] = sharp_client_subgroup(clients[rank], groups[rank], ranks.data(), 2, 1);
  }
  const std::int64_t request = sum(1, data[1]);
  REQUIRE(sharp_client_diagnose(clients[1], request, 0) == 0);
  REQUIRE_THAT(sharp_client_reason(), Matches(".* on rank 50 is still waiting for rank 60.*"));
  REQUIRE(sharp_client_wait(clients[1], request, 0) == -FI_EINPROGRESS);

  REQUIRE(sharp_client_diagnose(clients[1], request, 1) == 0);
  REQUIRE(finish(1, request) == -FI_ETIMEDOUT);
  REQUIRE(finish(2, sum(2, data[2])) == -FI_ETIMEDOUT);
  REQUIRE_THAT(sharp_client_reason(), Matches("timed out: .* on rank 50 .* for rank 60.*"));
}

TEST_CASE_METHOD(ThreeClients, "leaving and closing end the waits of other threads") {
  const bool closes = GENERATE(false, true);
  int value = 0;
  const std::array requests{sum(0, data[0]),
                            sharp_client_receive(clients[0], groups[0], SHARP_CLIENT_ANY_SOURCE, 0,
                                                 &value, sizeof value)};
  auto first = std::async(std::launch::async, [&] { return finish(0, requests[0]); });
  auto second = std::async(std::launch::async, [&] { return finish(0, requests[1]); });
  closes ? sharp_client_close(clients[0]) : sharp_client_leave(clients[0], groups[0]);
  REQUIRE(first.get() == -FI_ECANCELED);
  REQUIRE(second.get() == -FI_ECANCELED);
  REQUIRE(sum(0, data[0]) < 0);
  REQUIRE_THAT(sharp_client_reason(), Matches("the .* has been closed"));
}

}  // namespace
}  // namespace sharp::test
