#pragma once

#include <sys/uio.h>

#include <cstdint>
#include <string>

#include "base/findings.hpp"
#include "base/platform.hpp"
#include "lane/copy_options.hpp"
#include "lane/shm/layout.hpp"

namespace sharp::shm {

// Cross-memory attach: the kernel copies between this process's memory and another's.
//
// A process id may belong to another namespace, or to a process that has since gone. So each lane
// keeps its address in private memory as a token, and nothing counts or is written unless the token
// is found in that process.
class CrossMemory : NonMovable {
 public:
  CrossMemory(Platform& platform, const SingleCopyOptions& options, std::uint64_t lane_address);
  ~CrossMemory();

  Process self() const { return self_; }
  // Until it is found not to work.
  bool is_on() const { return why_off_.empty(); }
  // The same, but it also looks for what may have changed in this process.
  bool check();
  void turn_off(std::string why);
  Finding describe() const;

  // `token` is the address of the other process's lane. Each returns whether it has worked. The
  // kernel reads `to` as the call begins, so whoever zeroes its length stops all later writes.
  bool probe(Process other, std::uint64_t token) { return read(other, token, 0, {}); }
  bool read(Process other, std::uint64_t token, std::uint64_t from, MutableBytes to);
  bool write(Process other, std::uint64_t token, Bytes from, const iovec& to);
  // Of one thread of that process. The probe shows that its ids mean the same here.
  bool is_stopped(Process other, std::uint64_t token, pid_t thread) {
    return platform_->is_stopped(thread) && probe(other, token);
  }

 private:
  Platform* platform_;
  SingleCopyOptions options_;
  volatile std::uint64_t token_;  // Other processes read it.
  Process self_;
  std::string why_off_;
};

}  // namespace sharp::shm
