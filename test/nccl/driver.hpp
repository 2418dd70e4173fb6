#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "nccl/abi.hpp"
#include "support/child.hpp"
#include "support/reference.hpp"
#include "support/scratch.hpp"

// Stands in for NCCL: it loads the plugin by dlopen, in a process for each rank, and calls it in
// NCCL's order.
namespace sharp::test {

using nccl::Result;
using NcclHandle = std::array<char, nccl::kHandleSize>;

// Throws, with the plugin's last warning, for anything but success.
void ok(Result result);
std::string last_warning();
std::string whole_log();

// Throws unless `body` does, with a message in which the basic regular expression is found.
void expect_failure(const std::function<void()>& body, const std::string& pattern);

// For a rank's process. An empty value unsets it.
void set_variable(const std::string& name, const std::string& value);

// A window of allgather or reduce-scatter.
struct WindowCall {
  std::vector<std::span<std::byte>> pieces;
  void* own;
  std::size_t section_size;
  std::size_t offset;
  std::size_t size;
};

// One version's tables. Those of version 12 stand for the entries that have never changed, and
// the functions adapt the rest, as NCCL itself does. It is initialized.
struct Plugin {
  explicit Plugin(int version);

  // Tests until the request is done, and gives the size.
  int finish_transfer(void* request) const;
  int finish_collective(void* request) const;

  void* library;
  std::vector<std::string> devices;
  nccl::Net<12> net{};
  nccl::CollNet<12> collnet{};
  std::function<Result(int device, NcclHandle&, void** listener)> listen;
  std::function<Result(int device, NcclHandle&, void** listener)> listen_for_group;
  std::function<Result(NcclHandle&, void** sender)> connect;
  std::function<Result(void* sender, std::span<std::byte>, void** request)> send;
  std::function<Result(void* receiver, std::span<std::byte>, void** request)> receive;
  std::function<Result(void* group, void* input, void* output, std::size_t count, nccl::DataType,
                       nccl::ReduceOp, void** request)>
      allreduce;
  std::function<Result(void* group, const WindowCall&, void** request)> allgather;
  std::function<Result(void* group, const WindowCall&, nccl::DataType, nccl::ReduceOp,
                       void** request)>
      reduce_scatter;
  void* region = nullptr;  // What the next calls say that their buffers are in.
  std::function<void()> finalize = [] {};
};

// The ranks, and NCCL's bootstrap network among them.
class NcclJob {
 public:
  explicit NcclJob(std::size_t size);
  NcclJob(const NcclJob&) = delete;
  NcclJob& operator=(const NcclJob&) = delete;
  ~NcclJob();

  // Whether `body` ended without throwing in each rank's process. They are traced.
  bool run(const std::function<void(std::size_t rank)>& body);
  const std::string& traces() const { return scratch_.path(); }

  // For the ranks. Neither touches the plugin while it waits.
  void barrier();
  std::vector<NcclHandle> exchange(std::size_t rank, const NcclHandle& own);

 private:
  struct Board {
    std::atomic<std::size_t> arrivals;
    std::atomic<bool> has_failed;
    std::array<NcclHandle, 8> handles;
  };

  std::size_t size_;
  Board* board_;
  Scratch scratch_;
};

// Runs it on a new thread, and waits for that.
void on_another_thread(const std::function<void()>& body);

}  // namespace sharp::test
