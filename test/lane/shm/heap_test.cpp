#include "lane/shm/heap.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <random>
#include <vector>

#include "support/catch.hpp"
#include "support/fake_platform.hpp"
#include "support/process_state.hpp"

namespace sharp::test {
namespace {

std::size_t resident_bytes(const shm::Heap& heap) {
  struct stat file{};
  REQUIRE(::fstat(heap.file().get(), &file) == 0);
  return 512 * static_cast<std::size_t>(file.st_blocks);
}

TEST_CASE("buffers of random sizes never overlap, and are where the heap says", "[shm]") {
  FakePlatform platform;
  shm::Heap heap(platform);
  std::mt19937_64 random(1);
  std::vector<MutableBytes> live;
  const auto mark_of = [](MutableBytes buffer) { return std::byte(buffer.size() % 255 + 1); };
  for (int step = 0; step < 3000 || !live.empty(); ++step) {
    if (step < 3000 && live.size() < random() % 60) {
      const std::size_t size = 1 + random() % (step % 200 == 0 ? 80 * MiB : 256 * KiB);
      const bool zeros = random() % 2 == 0;
      const MutableBytes buffer(heap.allocate(size, zeros ? Contents::zeros : Contents::any), size);
      REQUIRE((!zeros || std::cmp_equal(std::ranges::count(buffer, std::byte{0}), size)));
      std::ranges::fill(buffer, mark_of(buffer));
      live.push_back(buffer);
    } else if (!live.empty()) {
      std::swap(live[random() % live.size()], live.back());
      const MutableBytes buffer = live.back();
      live.pop_back();
      REQUIRE(std::cmp_equal(std::ranges::count(buffer, mark_of(buffer)), buffer.size()));
      std::byte last{};
      const auto offset = static_cast<off_t>(heap.find(buffer.last(1)).value_or(0));
      REQUIRE(::pread(heap.file().get(), &last, 1, offset) == 1);
      REQUIRE(last == mark_of(buffer));
      REQUIRE(heap.free(buffer.data()));
      REQUIRE_FALSE(heap.find(buffer));
    }
  }
  CHECK(resident_bytes(heap) <= shm::Heap::kMostCached);
}

TEST_CASE("freed pages serve the next buffers, and go back beyond a bound", "[shm]") {
  FakePlatform platform;
  const std::size_t mapped = mapped_bytes("sharp-heap");
  {
    shm::Heap heap(platform);
    for (std::size_t size = MiB; size > 0; size -= 64 * KiB) {
      CHECK(heap.free(heap.allocate(size, Contents::any)));
    }
    CHECK(platform.committed == MiB);

    std::vector<std::byte*> buffers(300);
    for (std::byte*& buffer : buffers) buffer = heap.allocate(MiB, Contents::any);
    CHECK(resident_bytes(heap) >= 300 * MiB);
    for (std::byte* buffer : buffers) heap.free(buffer);
    CHECK(resident_bytes(heap) <= shm::Heap::kMostCached);
    CHECK(mapped_bytes("sharp-heap") - mapped <= 2 * shm::Heap::kMostCached);

    platform.out_of_shared_memory = true;
    CHECK_THROWS_WITH(heap.allocate(200 * MiB, Contents::any), contains("cannot allocate"));
  }
  CHECK(mapped_bytes("sharp-heap") == mapped);
}

TEST_CASE("a buffer outlives its heap", "[shm]") {
  FakePlatform platform;
  std::byte* buffer = shm::Heap(platform).allocate(MiB, Contents::zeros);
  CHECK(std::count(buffer, buffer + MiB, std::byte{0}) == MiB);
}

}  // namespace
}  // namespace sharp::test
