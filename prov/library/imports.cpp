// The engine library's own definitions of libfabric's functions: see providers.hpp. Only code that
// is reached through a provider may call them, except for fi_strerror.

#include <array>
#include <atomic>
#include <cstdarg>
#include <cstdio>

#include "base/fabric_error.hpp"
#include "prov/entry.hpp"
#include "prov/library/providers.hpp"
#include "prov/provider.hpp"

namespace {

using sharp::prov::Libfabric;

std::atomic<const Libfabric*>& imported() {
  static constinit std::atomic<const Libfabric*> table = nullptr;
  return table;
}

const Libfabric& libfabric() {
  return *imported().load(std::memory_order_acquire);
}

// Longer than any line of libfabric's log, and than any setting's help.
using Formatted = std::array<char, 4096>;

}  // namespace

// fi_getinfo must not be called from here: libfabric holds its lock.
fi_provider* sharp_private_provider(std::uint32_t version, const Libfabric* libfabric,
                                    bool is_offload) {
  using namespace sharp::prov;
  if (version != kVersion) return nullptr;
  imported().store(libfabric, std::memory_order_release);
  static const int result = guarded([] { return start_providers(), 0; });
  if (result != 0) return nullptr;
  return is_offload ? &offload_provider() : &provider();
}

// NOLINTBEGIN(*-inconsistent-declaration-parameter-name,*-variadic-functions,*-to-pointer-decay)
fi_info* fi_dupinfo(const fi_info* info) {
  return libfabric().dupinfo(info);
}

int fi_fabric(fi_fabric_attr* attr, fid_fabric** fabric, void* context) {
  return libfabric().fabric(attr, fabric, context);
}

void fi_freeinfo(fi_info* info) {
  libfabric().freeinfo(info);
}

int fi_getinfo(std::uint32_t version, const char* node, const char* service, std::uint64_t flags,
               const fi_info* hints, fi_info** info) {
  return libfabric().getinfo(version, node, service, flags, hints, info);
}

void fi_log(const fi_provider* provider, fi_log_level level, fi_log_subsys subsystem,
            const char* function, int line, const char* format, ...) {
  Formatted text;
  std::va_list arguments;
  va_start(arguments, format);
  static_cast<void>(std::vsnprintf(text.data(), text.size(), format, arguments));
  va_end(arguments);
  libfabric().log(provider, level, subsystem, function, line, "%s", text.data());
}

int fi_log_enabled(const fi_provider* provider, fi_log_level level, fi_log_subsys subsystem) {
  return libfabric().log_enabled(provider, level, subsystem);
}

int fi_open(std::uint32_t version, const char* name, void* attr, std::size_t attr_size,
            std::uint64_t flags, fid** object, void* context) {
  return libfabric().open(version, name, attr, attr_size, flags, object, context);
}

[[gnu::format(printf, 4, 5)]] int fi_param_define(const fi_provider* provider, const char* name,
                                                  fi_param_type type, const char* format, ...) {
  Formatted text;
  std::va_list arguments;
  va_start(arguments, format);
  static_cast<void>(std::vsnprintf(text.data(), text.size(), format, arguments));
  va_end(arguments);
  return libfabric().param_define(provider, name, type, "%s", text.data());
}

int fi_param_get(fi_provider* provider, const char* name, void* value) {
  return libfabric().param_get(provider, name, value);
}

const char* fi_strerror(int code) {
  return sharp::describe_fabric_error(code);
}

char* fi_tostr_r(char* buffer, std::size_t size, const void* data, fi_type type) {
  return libfabric().tostr_r(buffer, size, data, type);
}

std::uint32_t fi_version() {
  return libfabric().version();
}
// NOLINTEND(*-inconsistent-declaration-parameter-name,*-variadic-functions,*-to-pointer-decay)
