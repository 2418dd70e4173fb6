#pragma once

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#if SHARP_HAVE_UCX
#include <ucm/api/ucm.h>
#endif

#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "support/catch.hpp"
#include "support/child.hpp"

// What a host program or its container may have done about unmaps. None of it can be undone.
namespace sharp::test {

// For a test that cannot run without it.
inline bool lacks(const char* what, bool is_present) {
  if (!is_present) WARN("skipped, since this system has no " << what);
  return !is_present;
}

// Exactly at `at`, unless that is null.
inline void* map_pages(std::size_t size, void* at = nullptr) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (at != nullptr ? MAP_FIXED_NOREPLACE : 0);
  void* const pages = ::mmap(at, size, PROT_READ | PROT_WRITE, flags, -1, 0);
  expect(pages != MAP_FAILED, "cannot map pages");
  return pages;
}

inline std::array<std::byte, 32> code_of_munmap() {
  std::array<std::byte, 32> code{};
  std::memcpy(code.data(), ::dlsym(::dlopen("libc.so.6", RTLD_NOW), "munmap"), code.size());
  return code;
}

// Linux knows the flag for unprivileged users from 5.11 on.
inline int open_userfaultfd() {
  const long fd = ::syscall(SYS_userfaultfd, O_CLOEXEC | 1);
  return static_cast<int>(fd >= 0 ? fd : ::syscall(SYS_userfaultfd, O_CLOEXEC));
}

// With write protection. Containers, qemu-user and older kernels have none.
inline bool kernel_has_userfaultfd() {
  const int fd = open_userfaultfd();
  if (fd < 0) return false;
  uffdio_api api{.api = UFFD_API, .features = 0, .ioctls = 0};
  const bool answers = ::ioctl(fd, UFFDIO_API, &api) == 0;
  ::close(fd);
  return answers && (api.features & UFFD_FEATURE_PAGEFAULT_FLAG_WP) != 0;
}

// As a container's seccomp profile does.
inline void refuse_userfaultfd() {
  if (!kernel_has_userfaultfd()) return;
  std::array<sock_filter, 4> filter{{
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_userfaultfd, 0, 1),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
  }};
  const sock_fprog program{filter.size(), filter.data()};
  expect(::prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
             ::prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program) == 0,
         "cannot install a seccomp filter");
}

class HostHooks {
 public:
  // Whether the host's own callback still hears of them.
  static bool see_unmaps() {
    constexpr std::size_t kSize = 1 << 20;
    void* const pages = map_pages(kSize);
    const int before = unmaps();
    ::munmap(pages, kSize);
    return unmaps() > before;
  }

 protected:
  template <class Function>
  static Function* find(void* library, const char* name) {
    expect(library != nullptr && ::dlsym(library, name) != nullptr, name);
    return reinterpret_cast<Function*>(::dlsym(library, name));
  }

  static std::atomic<int>& unmaps() {
    static std::atomic<int> count;
    return count;
  }
};

#if SHARP_HAVE_UCX
// As an MPI that runs on UCX has them.
struct UcxHooks : HostHooks {
  UcxHooks() {
    find<decltype(ucm_set_event_handler)>(::dlopen("libucs.so.0", RTLD_NOW),
                                          "ucm_set_event_handler")(
        UCM_EVENT_VM_UNMAPPED, 0, [](ucm_event_type_t, ucm_event_t*, void*) { ++unmaps(); },
        nullptr);
    expect(see_unmaps(), "UCX's hooks do not work");
  }
};
#endif

// The patcher, started as Open MPI's own registration cache starts it.
struct OpenMpiHooks : HostHooks {
  OpenMpiHooks() {
    using Callback = void(void*, std::size_t, void*, bool);
    void* const opal = load();
    find<int(int*, char***)>(opal, "opal_init_util")(nullptr, nullptr);
    find<int()>(opal, "opal_mem_hooks_init")();
    find<int(void*, int)>(opal, "mca_base_framework_open")(
        ::dlsym(opal, "opal_memory_base_framework"), 0);
    find<int(Callback*, void*)>(opal, "opal_mem_hooks_register_release")(
        [](void*, std::size_t, void*, bool) { ++unmaps(); }, nullptr);
    expect(see_unmaps(), "Open MPI's hooks do not work");
  }

  // As MPI_Finalize does. Only Open MPI 4 exports the step itself.
  static void finalize() {
    const bool has_step = ::dlsym(load(), "opal_mem_hooks_finalize") != nullptr;
    find<int()>(load(), has_step ? "opal_mem_hooks_finalize" : "opal_finalize_util")();
  }

  static bool is_installable() {
    return Child([] { ::_exit(load() != nullptr ? 0 : 1); }).succeeds();
  }

 private:
  static void* load() {
    void* const newer = ::dlopen("libopen-pal.so.80", RTLD_NOW | RTLD_GLOBAL);
    return newer != nullptr ? newer : ::dlopen("libopen-pal.so.40", RTLD_NOW | RTLD_GLOBAL);
  }
};

}  // namespace sharp::test
