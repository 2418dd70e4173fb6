// What the interposer leaves of the program's address space, mappings and descriptors.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <fstream>
#include <string>
#include <utility>
#include <vector>

#include "harness.hpp"

namespace sharp::test {
namespace {

// Every rank then has had a long message from every other.
void swap_with_all() {
  constexpr int kCount = 16384;
  const int ranks = size_of(MPI_COMM_WORLD);
  const std::vector<int> out(static_cast<std::size_t>(kCount * ranks), rank_in(MPI_COMM_WORLD));
  std::vector<int> in(out.size());
  require(MPI_Alltoall(out.data(), kCount, MPI_INT, in.data(), kCount, MPI_INT, MPI_COMM_WORLD) ==
          MPI_SUCCESS);
  for (std::size_t i = 0; i < in.size(); i += kCount) require(std::cmp_equal(in[i], i / kCount));
  expect_taken("alltoall");
}

std::ptrdiff_t count_mappings() {
  std::ifstream maps("/proc/self/maps");
  return std::count(std::istreambuf_iterator<char>(maps), {}, '\n');
}

}  // namespace

// Prints the MiB that the rank with most has mapped.
void address_space() {
  swap_with_all();
  long pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  PMPI_Allreduce(MPI_IN_PLACE, &pages, 1, MPI_LONG, MPI_MAX, MPI_COMM_WORLD);
  if (rank_in(MPI_COMM_WORLD) == 0) std::printf("mapped: %ld\n", pages * ::getpagesize() >> 20);
}

// Under ulimit -v. The program takes all but 8 MiB before its first long messages.
void no_address_space_left() {
  constexpr std::size_t kPiece = 4 << 20;
  constexpr int kCount = 1 << 17;
  const int ranks = size_of(MPI_COMM_WORLD);
  const std::vector<int> out(static_cast<std::size_t>(kCount * ranks), 1);
  std::vector<int> in(out.size());
  std::vector<void*> pieces;
  pieces.reserve(4096);
  while (pieces.size() < pieces.capacity() && (pieces.empty() || pieces.back() != MAP_FAILED)) {
    pieces.push_back(::mmap(nullptr, kPiece, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  }
  require(pieces.size() > 3 && pieces.back() == MAP_FAILED, "there is a limit");
  pieces.pop_back();
  for (const std::size_t which : {0U, 1U}) ::munmap(std::exchange(pieces[which], nullptr), kPiece);
  MPI_Alltoall(out.data(), kCount, MPI_INT, in.data(), kCount, MPI_INT, MPI_COMM_WORLD);
  for (std::size_t which = 2; which < pieces.size(); ++which) ::munmap(pieces[which], kPiece);
  require(in == out);
  expect_taken("alltoall");
}

// More than a process may have mappings.
void many_buffers() {
  constexpr int kCount = 4097;  // Just enough for shared memory.
  const std::ptrdiff_t before = count_mappings();
  std::vector<int*> buffers(rank_in(MPI_COMM_WORLD) == 0 ? 66000 : 1);
  for (int*& buffer : buffers) {
    require(MPI_Alloc_mem(kCount * sizeof(int), MPI_INFO_NULL, static_cast<void*>(&buffer)) == 0);
  }
  require(count_mappings() < before + 100, "buffers share mappings");
  std::fill_n(buffers.back(), kCount, 1);
  std::vector<int> sums(kCount);
  MPI_Allreduce(buffers.back(), sums.data(), kCount, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  require(std::ranges::count(sums, size_of(MPI_COMM_WORLD)) == kCount);
  expect_taken("allreduce");
  for (int* buffer : buffers) require(MPI_Free_mem(buffer) == MPI_SUCCESS);
}

// Links that have not been used yet still connect.
void no_descriptors_left() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = 256;
  require(::setrlimit(RLIMIT_NOFILE, &limit) == 0);
  std::vector<int> taken;
  for (int fd = 0; (fd = ::open("/dev/null", O_RDONLY)) >= 0;) taken.push_back(fd);
  swap_with_all();
  for (const int fd : taken) ::close(fd);
}

}  // namespace sharp::test
