#pragma once

#include <sys/resource.h>

#include <sys/types.h>
#include <sys/uio.h>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "base/non_movable.hpp"
#include "base/status.hpp"

namespace sharp {

using Duration = std::chrono::nanoseconds;
using Time = std::chrono::steady_clock::time_point;
using Environment = std::map<std::string, std::string, std::less<>>;

constexpr std::uint64_t nanoseconds(auto time) {
  return static_cast<std::uint64_t>(Duration(time.time_since_epoch()).count());
}

// The outside world. The defaults are the running system's; tests override what they need to stop
// the clock, read the log or inject a fault. It must outlive everything that it is given to.
class Platform : NonMovable {
 public:
  virtual ~Platform() = default;

  // Something that the user should see without asking, and something to see on request.
  virtual void warn(std::string_view text) = 0;
  virtual void inform(std::string_view text) = 0;
  // A warning that other ranks may give in other words. Only one need be shown for each `cause`.
  virtual void warn_of(std::string_view /*cause*/, std::string_view text) { warn(text); }

  virtual Time now();
  // A number that changes every few milliseconds, and is several times cheaper to get.
  virtual std::uint64_t coarse_clock();
  // Equal for two processes exactly when now() is the same clock in both.
  virtual std::uint64_t clock_identity();
  // Whether the processor's cycle counter runs evenly, and alike on all cores.
  virtual bool has_steady_cycles();
  // Whether a core writes long buffers faster past the caches than through them.
  virtual bool gains_by_streaming();
  // The variables whose names start with `prefix`.
  virtual Environment environment(std::string_view prefix);
  virtual std::uint64_t random();

  // Equal for two processes exactly when they can pass descriptors and so share memory.
  virtual std::string host_identity();
  virtual std::string host_name();

  // Whether ulimit -n leaves too few for a new connection.
  virtual bool is_out_of_descriptors();

  virtual void yield();
  // How often the calling thread has lost its core to another while it could have run.
  virtual std::uint64_t preemptions();

  // By a signal or a debugger. It is then in no system call.
  virtual bool is_stopped(pid_t thread);
  virtual bool has_seccomp_filter();
  // process_vm_readv and process_vm_writev. They return 0 once all is copied, or an errno value.
  virtual int read_process(pid_t process, std::span<const iovec> to, std::span<const iovec> from);
  virtual int write_process(pid_t process, std::span<const std::byte> from, const iovec& to);

  // Has the pages of a shared mapping placed on the NUMA node that commits them, and stay there.
  // Automatic balancing would move them to one reader after another.
  void keep_on_own_node(std::span<std::byte> pages);
  // Backs a range of a shared-memory file with pages, so that touching it cannot raise SIGBUS.
  // Returns 0 or an errno value.
  virtual int commit_shared_memory(int fd, std::size_t offset, std::size_t size);
  // The same for a file on a disk, by writing to it.
  virtual int write_zeros(int fd, std::size_t offset, std::size_t size);
};

// The soft limit on one of getrlimit's resources, or SIZE_MAX if there is none.
std::size_t resource_limit(int resource);

// Whether the process has a descriptor for a file whose name starts with `prefix`.
bool has_open_file(std::string_view prefix);

// The Error for a system call that has failed with `number`, an errno value.
Error system_error(std::string_view what, int number);

// What a process that is_out_of_descriptors() tells its user.
inline constexpr const char* kOutOfDescriptors =
    "has run out of file descriptors (raise ulimit -n)";

// The same failure, with kOutOfDescriptors added if that may be the cause. Other providers do not
// report it.
Error with_likely_cause(const Error& failure, Platform& platform, std::uint32_t rank);

}  // namespace sharp
