// All of liboff_sharp-fi.so. A library registers one provider, so this one fetches off_sharp from
// the libsharp-fi.so beside it. A process then has one copy of the code, and one trace file.

#include <dlfcn.h>

#include <cstdio>
#include <new>
#include <string>

#include "prov/providers.hpp"

extern "C" [[gnu::visibility("default")]] fi_provider* fi_prov_ini() try {
  Dl_info self{};
  static const char here = 0;
  if (::dladdr(&here, &self) == 0) return nullptr;
  std::string path = self.dli_fname;
  path.replace(path.rfind('/') + 1, std::string::npos, "libsharp-fi.so");

  void* library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? ::dlsym(library, "fi_prov_ini") : nullptr;
  auto* providers =
      entry != nullptr
          ? static_cast<sharp::prov::Providers*>(reinterpret_cast<fi_provider* (*)()>(entry)())
          : nullptr;
  if (providers == nullptr || providers->version != sharp::prov::kVersion) {
    static_cast<void>(
        std::fprintf(stderr, "off_sharp is off: it needs %s, of the same release\n", path.c_str()));
    return nullptr;
  }
  return &providers->offload;
} catch (const std::bad_alloc&) {
  return nullptr;
}
