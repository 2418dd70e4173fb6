// The process's log on the kernel's userfaultfd. test/base/memory_hooks_test.cpp has it on hooks.

#include "lane/verbs/unmap_log.hpp"

#include <sys/shm.h>

#include <array>
#include <csignal>
#include <memory>
#include <string>
#include <thread>

#include "base/descriptor.hpp"
#include "base/shared_library.hpp"
#include "support/catch.hpp"
#include "support/unmaps.hpp"

namespace sharp::test {
namespace {

// In a child, which starts a monitor of its own.
template <class Body>
void check_on_userfaultfd(Body body) {
  if (lacks("userfaultfd", kernel_has_userfaultfd())) return;
  CHECK(Child([&] {
          const Finding monitor = verbs::process_unmap_log().describe();
          expect(monitor.value == "userfaultfd", monitor.why);
          body();
        }).succeeds());
}

bool can_watch(const void* start, std::size_t size) {
  return verbs::process_unmap_log().watch(
      AddressRange::of({static_cast<const std::byte*>(start), size}));
}

TEST_CASE("userfaultfd logs every way to lose pages, and patches nothing", "[monitor]") {
  const auto code = code_of_munmap();
  const bool had_ucx = SharedLibrary::is_loaded("libucs.so.0");
  check_on_userfaultfd([&] {
    expect_libc_unmaps_logged();
    expect_logged("a bare system call",
                  [](void* at, auto size) { ::syscall(SYS_munmap, at, size); });
    expect_logged("MADV_FREE", [](void* at, auto size) { ::madvise(at, size, MADV_FREE); });
    // It would fail if watching part of the mapping had split it.
    expect_logged("a moving mremap", [](void* at, auto size) {
      ::mremap(at, size, 2 * size, MREMAP_MAYMOVE | MREMAP_FIXED, map_pages(2 * size));
    });

    // Freed room for what watching allocates, or malloc might move the break in between.
    auto room = std::make_unique<std::array<std::byte, 64 * KiB>>();
    expect(can_watch(room->data(), room->size()), "the heap is refused");
    auto* const grown = static_cast<std::byte*>(::sbrk(MiB));
    room.reset();
    Watched heap(grown + MiB / 2, 100);
    ::sbrk(-std::intptr_t{MiB});
    expect(heap.is_stale(), "brk is missed");
    expect(code_of_munmap() == code, "munmap is patched");
    expect(SharedLibrary::is_loaded("libucs.so.0") == had_ucx, "UCX is loaded");
  });
}

TEST_CASE("userfaultfd needs no privilege, and its thread takes no signal", "[monitor]") {
  if (lacks("userfaultfd", kernel_has_userfaultfd())) return;
  CHECK(Child([] {
          expect(::geteuid() != 0 || ::setuid(65534) == 0, "cannot change the user");
          expect(verbs::process_unmap_log().describe().value == "userfaultfd", "it is refused");
          expect_logged("munmap", ::munmap);

          // A thread that did not block it would end the process.
          sigset_t signals;
          ::sigemptyset(&signals);
          ::sigaddset(&signals, SIGUSR1);
          ::pthread_sigmask(SIG_BLOCK, &signals, nullptr);
          ::kill(::getpid(), SIGUSR1);
          expect_logged("munmap", ::munmap);
        }).succeeds());
}

TEST_CASE("watched memory faults as ever, also inside a system call", "[monitor]") {
  check_on_userfaultfd([] {
    auto* const pages = static_cast<char*>(map_pages(MiB));
    Watched watched(pages, MiB);
    const Descriptor zeros(::open("/dev/zero", O_RDONLY | O_CLOEXEC));
    pages[0] = 1;
    expect(::read(zeros.get(), pages + MiB / 2, MiB / 2) == MiB / 2, "a first read fails");
    expect(!watched.is_stale(), "a page fault counts as an unmap");
    ::madvise(pages, MiB, MADV_DONTNEED);
    expect(pages[0] == 0 && ::read(zeros.get(), pages, MiB) == MiB, "a second read fails");
  });
}

TEST_CASE("an unmap is in the log as soon as it returns", "[monitor]") {
  check_on_userfaultfd([] {
    void* pages = nullptr;
    for (int round = 0; round < 200; ++round) {
      pages = map_pages(64 * KiB, pages);
      Watched watched(pages, 64 * KiB);
      ::munmap(pages, 64 * KiB);
      expect(watched.is_stale(), "a stale hit");
    }
  });
}

TEST_CASE("an unmap is in the log as soon as another thread can reuse the address", "[monitor]") {
  check_on_userfaultfd([] {
    for (int round = 0; round < 30; ++round) {
      // The pages take a while to free, which is after the mapping has gone and before the event.
      void* const pages = map_pages(4 * MiB);
      std::memset(pages, 1, 4 * MiB);
      Watched watched(pages, 4 * MiB);
      const std::jthread unmapper([&] { ::munmap(pages, 4 * MiB); });
      std::array<unsigned char, 1> is_resident{};
      while (::mincore(pages, 1, is_resident.data()) == 0) std::this_thread::yield();
      expect(watched.is_stale(), "a stale hit");
    }
  });
}

TEST_CASE("a forked child watches its own memory, and leaves its parent's alone", "[monitor]") {
  check_on_userfaultfd([] {
    void* const pages = map_pages(MiB);
    Watched in_parent(pages, MiB);
    expect(Child([&] {
             expect(in_parent.is_stale(), "the child trusts its parent's watch");
             Watched in_child(pages, MiB);
             ::munmap(pages, MiB);
             expect(in_child.is_stale(), "the child's unmap is missed");
           }).succeeds(),
           "the child has failed");
    expect(!in_parent.is_stale(), "the child's unmap counts in the parent");
    ::munmap(pages, MiB);
    expect(in_parent.is_stale(), "the parent's unmap is missed");
  });
}

TEST_CASE("memory that is not anonymous is refused, or else its end is logged", "[monitor]") {
  check_on_userfaultfd([] {
    const auto expect_safe = [](const std::string& kind, void* start, auto release) {
      if (start == MAP_FAILED) return;  // Most systems have no huge pages.
      if (can_watch(start, 100)) {
        Watched watched(start, 100);
        release(start);
        expect(watched.is_stale(), "the end of " + kind + " is missed");
      } else {
        release(start);
      }
      expect(can_watch(map_pages(64 * KiB, start), 100), "what follows " + kind + " is refused");
    };
    const auto map = [](int flags, int fd) {
      return ::mmap(nullptr, 2 * MiB, PROT_READ, flags, fd, 0);
    };
    const auto unmap = [](void* start) { ::munmap(start, 2 * MiB); };
    const Descriptor file(::open("/proc/self/exe", O_RDONLY | O_CLOEXEC));
    expect_safe("a file", map(MAP_PRIVATE, file.get()), unmap);
    expect_safe("shared memory", map(MAP_SHARED | MAP_ANONYMOUS, -1), unmap);
    expect_safe("a huge page", map(MAP_PRIVATE | MAP_ANONYMOUS | MAP_HUGETLB, -1), unmap);
    for (const int flags : {0, SHM_HUGETLB}) {
      const int segment = ::shmget(IPC_PRIVATE, 2 * MiB, IPC_CREAT | 0600 | flags);
      void* const start = ::shmat(segment, nullptr, 0);
      ::shmctl(segment, IPC_RMID, nullptr);
      expect_safe("a System V segment", start, ::shmdt);
    }

    static std::array<int, 4096> initialised{1};
    expect(can_watch(initialised.data(), sizeof initialised), "the program's data is refused");
  });
}

}  // namespace
}  // namespace sharp::test
