#include "prov/provider.hpp"

#include <mutex>
#include <set>
#include <string>

#include "prov/entry.hpp"
#include "prov/info.hpp"
#include "prov/library/providers.hpp"
#include "prov/log.hpp"
#include "prov/objects/fabric.hpp"
#include "prov/offload/info.hpp"
#include "prov/offload/objects.hpp"

namespace sharp::prov {
namespace {

// The version is that of the library in use, not of the headers, or libfabric would skip this
// provider for callers that ask for a newer one.
template <auto GetInfo, auto Open>
fi_provider provider_named(const char* name) {
  return {kVersion, fi_version(), {}, name, Function<GetInfo>::call, Function<Open>::call, nullptr};
}

LoggingPlatform& logging_platform() {
  static LoggingPlatform& one = *new LoggingPlatform;  // It is used until the process ends.
  return one;
}

}  // namespace

fi_provider& provider() {
  static fi_provider one = provider_named<get_info, Fabric::open>(kProviderName);
  return one;
}

fi_provider& offload_provider() {
  static fi_provider one = provider_named<offload::get_info, offload::open_fabric>(offload::kName);
  return one;
}

void start_providers() {
  logging_platform().log_as(provider());
  for (const Setting& setting : setting_table()) {
    fi_param_define(&provider(), setting.name, FI_PARAM_STRING, "%s. Takes %s.", setting.meaning,
                    setting.accepts().c_str());
  }
}

Platform& platform() {
  return logging_platform();
}

void warn_once(const std::string& text) {
  static std::mutex mutex;
  static std::set<std::string> said;
  const std::scoped_lock lock(mutex);
  if (said.insert(text).second) platform().warn(text);
}

Settings current_settings() {
  for (const std::string& unknown : find_unknown_settings(platform())) warn_once(unknown);
  try {
    return read_settings(platform());
  } catch (const Error& error) {
    warn_once(error.what());
    throw Declined(FI_EINVAL, "{}", error.what());
  }
}

}  // namespace sharp::prov
