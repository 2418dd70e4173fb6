#include "base/platform.hpp"

#include <fcntl.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <random>
#include <system_error>

#include "base/descriptor.hpp"
#include "base/digest.hpp"
#include "base/parse.hpp"

namespace sharp {
namespace {

std::string contents_of(const char* path) {
  std::string text;
  std::getline(std::ifstream(path), text, '\0');
  return text;
}

// Host names repeat among containers and cloned images, so the name serves only without /proc.
std::string machine_identity(Platform& platform) {
  const std::string boot = contents_of("/proc/sys/kernel/random/boot_id");
  return boot.empty() ? platform.host_name() : boot;
}

// A copy stops short at a page that the kernel cannot reach.
int error_of_copy(ssize_t copied, std::size_t size) {
  if (copied < 0) return errno;
  return static_cast<std::size_t>(copied) == size ? 0 : EFAULT;
}

}  // namespace

Time Platform::now() {
  return std::chrono::steady_clock::now();
}

std::uint64_t Platform::coarse_clock() {
  timespec time{};
  ::clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return static_cast<std::uint64_t>(time.tv_sec ^ time.tv_nsec);
}

std::uint64_t Platform::clock_identity() {
  return Digest()
      .add(machine_identity(*this))
      .add(contents_of("/proc/self/timens_offsets"))
      .value();
}

bool Platform::has_steady_cycles() {
  static const bool trusted =
      contents_of("/sys/devices/system/clocksource/clocksource0/current_clocksource") == "tsc\n";
  return trusted;
}

// On an Intel server, one core is slower with non-temporal stores than with ordinary ones.
bool Platform::gains_by_streaming() {
#ifdef __x86_64__
  return __builtin_cpu_is("amd") && __builtin_cpu_supports("avx2");
#else
  return false;
#endif
}

Environment Platform::environment(std::string_view prefix) {
  return read_environment(prefix);
}

std::uint64_t Platform::random() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>()(device);
}

std::string Platform::host_identity() {
  // Descriptors travel over abstract sockets, which reach one network namespace, and are given to
  // the same user only.
  struct stat network{};
  ::stat("/proc/thread-self/ns/net", &network);
  return fmt::format("{}/{}/{}", machine_identity(*this), network.st_ino, ::geteuid());
}

std::string Platform::host_name() {
  std::array<char, 256> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

bool Platform::is_out_of_descriptors() {
  std::array<Descriptor, 2> probes;
  return std::ranges::any_of(probes, [](Descriptor& probe) {
    probe = Descriptor(::open("/", O_PATH | O_CLOEXEC));
    return !probe && (errno == EMFILE || errno == ENFILE);
  });
}

void Platform::yield() {
  ::sched_yield();
}

std::uint64_t Platform::preemptions() {
  rusage usage{};
  ::getrusage(RUSAGE_THREAD, &usage);
  return static_cast<std::uint64_t>(usage.ru_nivcsw);
}

bool Platform::is_stopped(pid_t thread) {
  const std::string status = contents_of(fmt::format("/proc/{}/status", thread).c_str());
  return status.find("\nState:\tT") != std::string::npos ||
         status.find("\nState:\tt") != std::string::npos;
}

bool Platform::has_seccomp_filter() {
  return ::prctl(PR_GET_SECCOMP) > 0;
}

int Platform::read_process(pid_t process, std::span<const iovec> to, std::span<const iovec> from) {
  std::size_t size = 0;
  for (const iovec& piece : to) size += piece.iov_len;
  return error_of_copy(
      ::process_vm_readv(process, to.data(), to.size(), from.data(), from.size(), 0), size);
}

int Platform::write_process(pid_t process, std::span<const std::byte> from, const iovec& to) {
  const iovec local{const_cast<std::byte*>(from.data()), from.size()};  // NOLINT(*-const-cast)
  return error_of_copy(::process_vm_writev(process, &local, 1, &to, 1, 0), from.size());
}

// A policy of the program's own takes precedence, and also rules out that balancing.
void Platform::keep_on_own_node(std::span<std::byte> pages) {
  int policy = MPOL_DEFAULT;
  if (!has_seccomp_filter() &&
      ::syscall(SYS_get_mempolicy, &policy, nullptr, 0UL, nullptr, 0UL) == 0 &&
      policy == MPOL_DEFAULT) {
    ::syscall(SYS_mbind, pages.data(), pages.size(), MPOL_LOCAL, nullptr, 0UL, 0U);
  }
}

int Platform::commit_shared_memory(int fd, std::size_t offset, std::size_t size) {
  while (::fallocate(fd, 0, static_cast<off_t>(offset), static_cast<off_t>(size)) != 0) {
    if (errno != EINTR) return errno;
  }
  return 0;
}

int Platform::write_zeros(int fd, std::size_t offset, std::size_t size) {
  static std::array<std::byte, 512 * KiB> zeros;  // Not const, so that it takes no room on disk.
  while (size > 0) {
    const ssize_t written =
        ::pwrite(fd, zeros.data(), std::min(size, zeros.size()), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return written < 0 ? errno : ENOSPC;
    offset += static_cast<std::size_t>(written);
    size -= static_cast<std::size_t>(written);
  }
  return 0;
}

std::size_t resource_limit(int resource) {
  rlimit limit{};
  return ::getrlimit(resource, &limit) == 0 ? limit.rlim_cur : SIZE_MAX;
}

bool has_open_file(std::string_view prefix) {
  namespace fs = std::filesystem;
  std::error_code error;
  for (fs::directory_iterator fd("/proc/self/fd", error); fd != fs::directory_iterator();
       fd.increment(error)) {
    if (fs::read_symlink(fd->path(), error).native().starts_with(prefix)) return true;
  }
  return false;
}

Error system_error(std::string_view what, int number) {
  const bool exhausted =
      number == ENOMEM || number == ENOSPC || number == EMFILE || number == ENFILE;
  return {exhausted ? Status::no_memory : Status::io_error, "{}: {}{}", what,
          std::generic_category().message(number), number == EMFILE ? " (raise ulimit -n)" : ""};
}

Error with_likely_cause(const Error& failure, Platform& platform, std::uint32_t rank) {
  const Status status = failure.status();
  const bool may_be_cause =
      status == Status::io_error || status == Status::unreachable || status == Status::timed_out;
  if (!may_be_cause || !platform.is_out_of_descriptors()) return failure;
  // First, since a long text loses its end on the way to other ranks.
  return {status, "rank {} {}: {}", rank, kOutOfDescriptors, failure.what()};
}

}  // namespace sharp
