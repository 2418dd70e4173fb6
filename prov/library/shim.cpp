// All of libsharp-fi.so, and of liboff_sharp-fi.so, since a library registers one provider.

#include <cstdio>

#include "prov/library/providers.hpp"

extern "C" [[gnu::visibility("default")]] fi_provider* fi_prov_ini() {
  static constexpr sharp::prov::Libfabric kLibfabric{
      fi_dupinfo, fi_fabric,       fi_freeinfo,  fi_getinfo, fi_log,    fi_log_enabled,
      fi_open,    fi_param_define, fi_param_get, fi_tostr_r, fi_version};
  fi_provider* provider = sharp_private_provider(sharp::prov::kVersion, &kLibfabric, SHARP_OFFLOAD);
  if (provider == nullptr) {
    static_cast<void>(std::fputs(
        "sharp is off: libsharp-engine.so is of another release, or could not start\n", stderr));
  }
  return provider;
}
