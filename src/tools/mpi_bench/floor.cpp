#include "floor.hpp"

#include <new>
#include <stdexcept>

namespace sharp::mpi_bench {
namespace {

constexpr std::size_t kPageSize = 4096;

std::size_t whole_pages(std::size_t bytes) {
  return (bytes + kPageSize - 1) / kPageSize * kPageSize;
}

#if defined(__x86_64__) && !defined(__clang__)
[[gnu::target_clones("avx512f", "avx2", "default")]]
#endif
void add_into_both(const float* __restrict a, const float* __restrict b, float* __restrict first,
                   float* __restrict second, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) first[i] = second[i] = a[i] + b[i];
}

}  // namespace

Floor::Floor(std::size_t count) : count_(count) {
  MPI_Comm host{};
  int neighbours = 0;
  int ranks = 0;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  MPI_Comm_size(host, &neighbours);
  MPI_Comm_free(&host);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
  if (ranks != 2 || neighbours != 2) {
    throw std::invalid_argument("--floor takes 2 ranks on one host");
  }

  void* base = nullptr;
  const std::size_t size = 2 * kPageSize + 2 * whole_pages(count * sizeof(float));
  MPI_Win_allocate_shared(static_cast<MPI_Aint>(size), 1, MPI_INFO_NULL, MPI_COMM_WORLD,
                          static_cast<void*>(&base), &window_);
  own_ = part_of(rank_);
  other_ = part_of(1 - rank_);
  new (own_.lines) std::array<Line, 2>{};
  PMPI_Barrier(MPI_COMM_WORLD);
}

Floor::Part Floor::part_of(int rank) const {
  MPI_Aint size = 0;
  int unit = 0;
  void* base = nullptr;
  MPI_Win_shared_query(window_, rank, &size, &unit, static_cast<void*>(&base));
  const std::uintptr_t start = whole_pages(reinterpret_cast<std::uintptr_t>(base));
  return {reinterpret_cast<Line*>(start), reinterpret_cast<float*>(start + kPageSize),
          reinterpret_cast<float*>(start + kPageSize + whole_pages(count_ * sizeof(float)))};
}

const Floor::Line& Floor::swap(std::size_t values) {
  const std::uint64_t number = ++swaps_;
  Line& mine = own_.lines[number % 2];
  for (std::size_t i = 0; i < kInLine && i < values; ++i) mine.values[i] = own_.input[i];
  mine.number.store(number, std::memory_order_release);
  const Line& theirs = other_.lines[number % 2];
  while (theirs.number.load(std::memory_order_acquire) != number) {
  }
  return theirs;
}

void Floor::allreduce() {
  if (count_ <= kInLine) {
    const Line& theirs = swap(count_);
    for (std::size_t i = 0; i < count_; ++i) own_.result[i] = own_.input[i] + theirs.values[i];
    return;
  }
  const std::size_t middle = count_ / 32 * 16;  // On a cache line.
  const std::size_t first = rank_ == 0 ? 0 : middle;
  swap(0);
  add_into_both(own_.input + first, other_.input + first, own_.result + first,
                other_.result + first, rank_ == 0 ? middle : count_ - middle);
  swap(0);
}

}  // namespace sharp::mpi_bench
