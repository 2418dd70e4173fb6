#include "prov/provider.hpp"

#include <rdma/providers/fi_log.h>

#include <cstdlib>
#include <mutex>
#include <set>
#include <string>

#include "base/immortal.hpp"
#include "prov/entry.hpp"
#include "prov/fabric.hpp"
#include "prov/info.hpp"
#include "prov/offload/objects.hpp"
#include "prov/offload/offer.hpp"
#include "prov/providers.hpp"

namespace sharp::prov {
namespace {

Providers& providers() {
  // The version is that of the library in use, not of the headers, or newer callers would pass us
  // over.
  static Providers both{{kVersion,
                         fi_version(),
                         {},
                         kProviderName,
                         Function<get_info>::call,
                         Function<Fabric::open>::call,
                         nullptr},
                        {kVersion,
                         fi_version(),
                         {},
                         offload::kName,
                         Function<offload::get_info>::call,
                         Function<offload::open_fabric>::call,
                         nullptr}};
  return both;
}

class LibfabricPlatform final : public Platform {
 public:
  // Release builds of libfabric log nothing unless asked to, and a user whose job has failed
  // should not need a second run to learn why. Once FI_LOG_LEVEL is set, libfabric decides.
  void warn(std::string_view text) override {
    log(FI_LOG_WARN, text, std::getenv("FI_LOG_LEVEL") == nullptr);  // NOLINT(*-mt-unsafe)
  }

  void inform(std::string_view text) override { log(FI_LOG_INFO, text, false); }

 private:
  static void log(fi_log_level level, std::string_view text, bool always) {
    if (always || fi_log_enabled(&providers(), level, FI_LOG_CORE) != 0) {
      fi_log(&providers(), level, FI_LOG_CORE, kProviderName, 0, "%.*s\n",
             static_cast<int>(text.size()), text.data());
    }
  }
};

void define_parameters() {
  for (const Setting& setting : setting_table()) {
    fi_param_define(&providers(), setting.name, FI_PARAM_STRING, "%s. Takes %s.", setting.meaning,
                    setting.accepts().c_str());
  }
}

}  // namespace

Platform& platform() {
  return immortal<LibfabricPlatform>();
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

// fi_getinfo must not be called from here: libfabric holds its lock.
extern "C" [[gnu::visibility("default")]] fi_provider* fi_prov_ini() {
  using namespace sharp::prov;
  // off_sharp's library calls this too.
  static const int result = guarded([] { return define_parameters(), 0; });
  return result == 0 ? &providers() : nullptr;
}
