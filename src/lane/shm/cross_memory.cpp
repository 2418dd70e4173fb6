#include "lane/shm/cross_memory.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <utility>

namespace sharp::shm {

CrossMemory::CrossMemory(Platform& platform, const SingleCopyOptions& options,
                         std::uint64_t lane_address)
    : platform_(&platform),
      options_(options),
      token_(lane_address),
      self_{reinterpret_cast<std::uintptr_t>(&token_), ::getpid()} {
  if (options.use == SingleCopyOptions::Use::never) why_off_ = "FI_SHARP_SINGLE_COPY turns it off";
  if (options.use == SingleCopyOptions::Use::not_by_default) {
    why_off_ = "two copies are faster on this processor; FI_SHARP_SINGLE_COPY=yes turns it on";
  }
  check();
}

CrossMemory::~CrossMemory() {
  token_ = 0;
}

bool CrossMemory::check() {
  if (!is_on()) return false;
  // The parent has the same token at the same address, and other data.
  if (::getpid() != self_.id) turn_off("the process has forked since the endpoint was opened");
  // Nothing tells whether a filter would refuse the call, or kill the process for it.
  if (options_.use != SingleCopyOptions::Use::asked_for && platform_->has_seccomp_filter()) {
    turn_off("a seccomp filter is in force; FI_SHARP_SINGLE_COPY=yes tries it anyway");
  }
  return is_on();
}

void CrossMemory::turn_off(std::string why) {
  if (!is_on()) return;
  why_off_ = std::move(why);
  platform_->inform("single copy is off: " + why_off_);
}

Finding CrossMemory::describe() const {
  if (!is_on()) return {"single copy", "shared buffers only", why_off_};
  return {"single copy", fmt::format("from {} KiB", options_.threshold / KiB),
          "by cross-memory attach, if a join finds that allowed; at any size for shared buffers"};
}

bool CrossMemory::read(Process other, std::uint64_t token, std::uint64_t from, MutableBytes to) {
  if (!check()) return false;
  std::uint64_t found = 0;
  const std::array<iovec, 2> local{{{&found, sizeof found}, {to.data(), to.size()}}};
  const std::array<iovec, 2> remote{{{reinterpret_cast<void*>(other.token_address), sizeof found},
                                     {reinterpret_cast<void*>(from), to.size()}}};
  const int error = platform_->read_process(other.id, local, remote);
  if (error == 0 && found == token) return true;

  // A peer that has gone, or one buffer that the kernel cannot reach, says nothing of the others.
  if (error == EPERM || error == ENOSYS || error == EACCES) {
    turn_off(system_error("process_vm_readv", error).what());
  }
  return false;
}

bool CrossMemory::write(Process other, std::uint64_t token, Bytes from, const iovec& to) {
  return probe(other, token) && platform_->write_process(other.id, from, to) == 0;
}

}  // namespace sharp::shm
