#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include "lane/verbs/unmap_log.hpp"

namespace sharp::verbs {

// Logs the unmaps that Open MPI's or UCX's memory hooks report. Those cover all memory, but are
// silenced when another library patches the same functions. There may be one for a process.
class HookMonitor : NonMovable {
 public:
  // Whether UCX may be loaded for its hooks, in a process that has none.
  enum class Patching : bool { none, if_unhooked };
  // The type of opal_mem_hooks_register_release.
  using OpalRegister = int (*)(void (*callback)(void*, std::size_t, void*, bool), void* data);

  // The log must never be destroyed.
  explicit HookMonitor(UnmapLog& log) : log_(&log) {}

  // Whether it works. A failed start is tried again only once the hooks have changed.
  bool start(Patching patching);
  // Whose hooks it uses, or why it uses none.
  const char* name() const { return name_; }
  const std::string& failure() const { return failure_; }

  // As in UnmapLog.
  static bool watch(AddressRange /*range*/) { return true; }
  void catch_up();

 private:
  using Prologue = std::array<std::uint8_t, 32>;
  static Prologue prologue_of_munmap();

  const char* subscribe(Patching patching);
  bool passes_trial();

  UnmapLog* log_;
  const char* name_ = nullptr;
  OpalRegister open_mpi_ = nullptr;  // If it is Open MPI's hooks that it uses.
  std::string failure_;
  std::optional<Prologue> prologue_;  // After the latest try.
};

}  // namespace sharp::verbs
