// The few functions of libfabric that are not inline, for a library in someone else's process.
//
// Linking libfabric would load the system's copy ahead of any that MPI brings and needs, and into
// every process that inherits LD_PRELOAD. It could also take Ctrl-C away from Python. These load it
// at first use, after MPI has loaded its own. Only an inner provider needs that, and fi_strerror
// never does.

#include <dlfcn.h>
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>

#include <array>
#include <csignal>
#include <stdexcept>

#include "base/fabric_error.hpp"

namespace {

void* open_libfabric() {
  // Some builds link a library of PSM's that takes over these signals as it loads.
  constexpr std::array kSignals{SIGABRT, SIGBUS, SIGILL, SIGINT, SIGSEGV, SIGTERM};
  std::array<struct sigaction, kSignals.size()> actions{};
  for (std::size_t i = 0; i < kSignals.size(); ++i) ::sigaction(kSignals[i], nullptr, &actions[i]);
  void* handle = ::dlopen("libfabric.so.1", RTLD_NOW | RTLD_LOCAL);
  for (std::size_t i = 0; i < kSignals.size(); ++i) ::sigaction(kSignals[i], &actions[i], nullptr);
  if (handle == nullptr) throw std::runtime_error(::dlerror());  // NOLINT(*-mt-unsafe)
  return handle;
}

// dlsym finds the newest version of each function. That is safe with older headers, since libfabric
// allocates the structures itself.
void* in_libfabric(const char* name) {
  static void* const handle = open_libfabric();
  return ::dlsym(handle, name);
}

}  // namespace

#define SHARP_LATE(function) reinterpret_cast<decltype(&(function))>(in_libfabric(#function))

int fi_getinfo(std::uint32_t version, const char* node, const char* service, std::uint64_t flags,
               const fi_info* hints, fi_info** info) {
  return SHARP_LATE(fi_getinfo)(version, node, service, flags, hints, info);
}

fi_info* fi_dupinfo(const fi_info* info) {
  return SHARP_LATE(fi_dupinfo)(info);
}

void fi_freeinfo(fi_info* info) {
  SHARP_LATE(fi_freeinfo)(info);
}

int fi_fabric(fi_fabric_attr* attr, fid_fabric** fabric, void* context) {
  return SHARP_LATE(fi_fabric)(attr, fabric, context);
}

const char* fi_strerror(int errnum) {
  return sharp::describe_fabric_error(errnum);
}
