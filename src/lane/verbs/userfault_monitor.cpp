#include "lane/verbs/userfault_monitor.hpp"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <pthread.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <chrono>
#include <cstdlib>
#include <fstream>
#include <iterator>
#include <span>
#include <stdexcept>
#include <string_view>
#include <system_error>
#include <thread>

#include "base/platform.hpp"
#include "base/shared_library.hpp"
#include "base/signals_blocked.hpp"
#include "lane/verbs/unmap_trial.hpp"

namespace sharp::verbs {
namespace {

constexpr int kUserModeOnly = 1;  // UFFD_USER_MODE_ONLY, which needs no privilege. From Linux 5.11.
constexpr std::size_t kMaxUnwatchable = 16;
constexpr std::chrono::milliseconds kLongestUnmap{10};

struct MappedRange {
  AddressRange range;
  bool is_system_v;
};

// The mappings that `range` lies in, or none if it has a hole.
std::vector<MappedRange> mappings_under(AddressRange range) {
  std::vector<MappedRange> found;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; range.begin < range.end && std::getline(maps, line);) {
    AddressRange mapping;
    const char* const end = line.data() + line.size();
    const char* const dash = std::from_chars(line.data(), end, mapping.begin, 16).ptr;
    std::from_chars(std::min(dash + 1, end), end, mapping.end, 16);
    if (mapping.begin > range.begin) break;
    if (mapping.end <= range.begin) continue;
    found.push_back({mapping, line.find(" /SYSV") != std::string::npos});
    range.begin = mapping.end;
  }
  if (range.begin < range.end) found.clear();
  return found;
}

// The program's initialised data is mapped from its file, but is never unmapped.
bool is_in_program(std::uintptr_t address) {
  const char* const path = find_loaded_file(address).path;
  return path != nullptr && *path == '\0';
}

// A mapping can belong to only one userfaultfd, so ours would keep the other from its work.
bool has_other_userfaultfd() {
  const char* const chosen = std::getenv("FI_MR_CACHE_MONITOR");  // NOLINT(*-mt-unsafe)
  const std::string_view monitor = chosen != nullptr ? chosen : "";
  return monitor == "userfaultfd" || monitor == "uffd" || has_open_file("anon_inode:[userfaultfd]");
}

Descriptor open_userfaultfd() {
  if (has_other_userfaultfd()) {
    throw Error(Status::unsupported, "userfaultfd is left to another library that uses it");
  }
  const auto open = [](int flags) {
    return Descriptor(static_cast<int>(::syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | flags)));
  };
  Descriptor descriptor = open(kUserModeOnly);
  if (!descriptor && errno == EINVAL) descriptor = open(0);
  if (!descriptor) throw system_error("the kernel or a seccomp filter refuses userfaultfd", errno);

  // The other mode, for missing pages, would stall page faults, and fail those of system calls.
  constexpr std::uint64_t kFeatures = UFFD_FEATURE_PAGEFAULT_FLAG_WP | UFFD_FEATURE_EVENT_UNMAP |
                                      UFFD_FEATURE_EVENT_REMOVE | UFFD_FEATURE_EVENT_REMAP;
  uffdio_api api{.api = UFFD_API, .features = kFeatures, .ioctls = 0};
  if (::ioctl(descriptor.get(), UFFDIO_API, &api) != 0 || (~api.features & kFeatures) != 0) {
    throw Error(Status::unsupported, "this kernel's userfaultfd has no write-protect mode");
  }
  return descriptor;
}

AddressRange range_of(const uffd_msg& event) {
  if (event.event == UFFD_EVENT_REMAP) {
    return {event.arg.remap.from, event.arg.remap.from + event.arg.remap.len};
  }
  return {event.arg.remove.start, event.arg.remove.end};
}

}  // namespace

UserfaultMonitor::UserfaultMonitor(UnmapLog& log) : log_(&log), log_place_(log.end()) {
  try {
    start();
  } catch (const std::runtime_error& error) {
    failure_ = error.what();
  }
}

void UserfaultMonitor::start() {
  descriptor_ = open_userfaultfd();
  {
    const SignalsBlocked blocked;
    std::thread thread([this] { serve(); });
    ::pthread_setname_np(thread.native_handle(), "sharp-unmaps");
    thread.detach();
  }
  if (const char* call = find_unseen_call(*this, *log_)) {
    throw Error(Status::unsupported, "userfaultfd has missed a trial {}", call);
  }
}

void UserfaultMonitor::serve() noexcept {
  pollfd ready{descriptor_.get(), POLLIN, 0};
  std::array<uffd_msg, 16> events{};
  while (true) {
    ::poll(&ready, 1, -1);
    ++phase_;  // The read lets the caller of munmap go on.
    const ssize_t size = ::read(ready.fd, events.data(), sizeof events);
    const bool is_closed = size < 0 && errno == EBADF;
    const auto count = static_cast<std::size_t>(std::max<ssize_t>(size, 0)) / sizeof(uffd_msg);
    for (const uffd_msg& event : std::span(events).first(count)) log_->add(range_of(event));
    ++phase_;
    phase_.notify_all();
    if (is_closed) return;
  }
}

void UserfaultMonitor::catch_up() {
  if (!failure_.empty()) return;
  wait_for_unmaps_in_progress();
  if (const std::uint32_t phase = phase_; phase % 2 == 1) phase_.wait(phase);
}

// The kernel frees an address before it queues the event, so another thread can map that address
// and bring it here while munmap still runs. Until the event has been read, the kernel answers any
// request to write-protect with EAGAIN, even one for an empty range.
void UserfaultMonitor::wait_for_unmaps_in_progress() {
  const auto probe = [&] {
    uffdio_writeprotect nothing{};
    return ::ioctl(descriptor_.get(), UFFDIO_WRITEPROTECT, &nothing) == 0 ? 0 : errno;
  };
  int answer = probe();
  if (answer == EINVAL) return;
  const auto deadline = std::chrono::steady_clock::now() + kLongestUnmap;
  while (answer == EAGAIN && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::yield();
    answer = probe();
  }
  if (answer == EINVAL) return;
  log_->add(UnmapLog::kEverything);
  if (answer != EAGAIN) failure_ = system_error("userfaultfd has stopped working", answer).what();
}

bool UserfaultMonitor::watch(AddressRange range) {
  if (is_watched(range)) return true;
  if (is_known_unwatchable(range)) return false;
  std::vector<MappedRange> mappings = mappings_under(range);
  if (mappings.empty()) return false;
  for (const auto& [mapping, is_system_v] : mappings) {
    // The kernel does not report shmdt.
    if (!is_system_v && register_mapping(mapping)) continue;
    if (is_in_program(std::max(mapping.begin, range.begin))) continue;
    if (unwatchable_.size() == kMaxUnwatchable) unwatchable_.erase(unwatchable_.begin());
    unwatchable_.push_back(mapping);
    return false;
  }

  // Another thread may have replaced part of a mapping before it was registered. But a mapping is
  // registered wholly or not at all, so those that hold `range` now are.
  mappings = mappings_under(range);
  if (mappings.empty()) return false;
  const AddressRange whole{mappings.front().range.begin, mappings.back().range.end};
  forget(whole);
  watched_.emplace(whole.begin, whole.end);
  return true;
}

bool UserfaultMonitor::is_watched(AddressRange range) {
  catch_up();
  log_->read(log_place_, [&](AddressRange unmapped) { forget(unmapped); });
  const auto next = watched_.upper_bound(range.begin);
  return next != watched_.begin() && range.end <= std::prev(next)->second;
}

void UserfaultMonitor::forget(AddressRange range) {
  auto first = watched_.upper_bound(range.begin);
  if (first != watched_.begin() && std::prev(first)->second > range.begin) --first;
  watched_.erase(first, watched_.lower_bound(std::max(range.end, range.begin + 1)));
}

// Nothing reports the end of such a mapping, but it has an entry in map_files for as long as it
// lasts.
bool UserfaultMonitor::is_known_unwatchable(AddressRange range) {
  const auto found = std::ranges::find_if(
      unwatchable_, [&](AddressRange mapping) { return mapping.overlaps(range); });
  if (found == unwatchable_.end()) return false;
  struct stat status{};
  const std::string entry = fmt::format("/proc/self/map_files/{:x}-{:x}", found->begin, found->end);
  if (::lstat(entry.c_str(), &status) == 0) return true;
  unwatchable_.erase(found);
  return false;
}

bool UserfaultMonitor::register_mapping(AddressRange mapping) const {
  uffdio_register request{
      .range = {mapping.begin, mapping.size()}, .mode = UFFDIO_REGISTER_MODE_WP, .ioctls = 0};
  return ::ioctl(descriptor_.get(), UFFDIO_REGISTER, &request) == 0;
}

}  // namespace sharp::verbs
