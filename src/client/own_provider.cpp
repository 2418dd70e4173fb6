#include "client/own_provider.hpp"

#include <dlfcn.h>
#include <rdma/providers/fi_prov.h>

#include <stdexcept>
#include <string>

#include "client/find_provider.hpp"

namespace sharp::client {
namespace {

const fi_provider& load_own_provider() {
  const std::string path = find_own_provider();
  if (path.empty()) {
    throw std::runtime_error(
        "libsharp-fi.so is not where it was installed; set FI_PROVIDER_PATH to its folder");
  }
  void* library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library != nullptr ? ::dlsym(library, "fi_prov_ini") : nullptr;
  if (entry == nullptr) throw std::runtime_error(::dlerror());  // NOLINT(*-mt-unsafe)
  const fi_provider* provider = reinterpret_cast<fi_provider* (*)()>(entry)();
  if (provider == nullptr) throw std::runtime_error(path + " could not start");
  return *provider;
}

const fi_provider& own_provider() {
  static const fi_provider& provider = load_own_provider();
  return provider;
}

}  // namespace

int get_sharp_info(std::uint32_t version, const char* node, std::uint64_t flags,
                   const fi_info& hints, fi_info** info) {
  if (fi_getinfo(version, node, nullptr, flags, &hints, info) == 0) return 0;
  const int result = own_provider().getinfo(version, node, nullptr, flags, &hints, info);
  for (fi_info* entry = result == 0 ? *info : nullptr; entry != nullptr; entry = entry->next) {
    entry->fabric_attr->api_version = version;
  }
  return result;
}

// It is libfabric that names an entry's provider, so one without a name has not come through it.
int open_fabric(fi_fabric_attr& attr, fid_fabric** fabric) {
  if (attr.prov_name != nullptr) return fi_fabric(&attr, fabric, nullptr);
  const int result = own_provider().fabric(&attr, fabric, nullptr);
  if (result == 0) (*fabric)->api_version = attr.api_version;
  return result;
}

}  // namespace sharp::client
