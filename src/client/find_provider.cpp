#include "client/find_provider.hpp"

#include <dlfcn.h>
#include <link.h>

#include <cstdlib>
#include <filesystem>
#include <sstream>

namespace sharp::client {
namespace {

constexpr const char* kProviderFile = "libsharp-fi.so";

std::filesystem::path find_own_folder() {
  Dl_info info{};
  link_map* object = nullptr;
  ::dladdr1(kProviderFile, &info, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP);
  const bool is_library = object != nullptr && object->l_name[0] != '\0';
  std::error_code ignored;
  return std::filesystem::canonical(is_library ? object->l_name : "/proc/self/exe", ignored)
      .parent_path();
}

// This is resolved at load time, since a library may have been loaded by a relative path, and the
// program may then change its working directory.
const std::filesystem::path& own_folder() {
  static const std::filesystem::path folder = find_own_folder();
  return folder;
}

[[gnu::constructor]] void record_own_folder() {
  own_folder();
}

bool holds(const std::filesystem::path& folder, const std::string& file) {
  std::error_code ignored;
  return std::filesystem::exists(folder / file, ignored);
}

}  // namespace

std::string find_beside(const std::string& file, std::initializer_list<const char*> folders) {
  for (const char* relative : folders) {
    const std::filesystem::path folder = (own_folder() / relative).lexically_normal();
    if (holds(folder, file)) return folder / file;
  }
  return {};
}

std::string find_own_provider() {
  // From an installed library, an installed program, and two depths of the build folder.
  return find_beside(kProviderFile,
                     {"libfabric", SHARP_LIB_FROM_BIN "/libfabric", "../../prov", "../prov"});
}

// NOLINTBEGIN(concurrency-mt-unsafe)
void add_provider_to_path() {
  const char* current = std::getenv("FI_PROVIDER_PATH");
  const std::string path = current != nullptr ? current : "";
  std::istringstream folders(path);
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (holds(folder, kProviderFile)) return;
  }
  const std::string folder = std::filesystem::path(find_own_provider()).parent_path();
  if (folder.empty()) return;
  ::setenv("FI_PROVIDER_PATH", (folder + (path.empty() ? "" : ":" + path)).c_str(), 1);
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace sharp::client
