#include "find_provider.hpp"

#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <string>

namespace sharp::tools {
namespace {

bool holds_provider(const std::filesystem::path& folder) {
  std::error_code ignored;
  return std::filesystem::exists(folder / "libsharp-fi.so", ignored);
}

}  // namespace

// NOLINTBEGIN(concurrency-mt-unsafe)
void add_provider_to_path() {
  const char* current = std::getenv("FI_PROVIDER_PATH");
  const std::string path = current != nullptr ? current : "";
  std::istringstream folders(path);
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (holds_provider(folder)) return;
  }

  // Both are relative to the program, so that an installation can be moved.
  const std::filesystem::path here = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  for (const char* relative : {SHARP_PROVIDER_DIR_INSTALLED, SHARP_PROVIDER_DIR_BUILT}) {
    const std::filesystem::path folder = (here / relative).lexically_normal();
    if (!holds_provider(folder)) continue;
    ::setenv("FI_PROVIDER_PATH", (folder.string() + (path.empty() ? "" : ":" + path)).c_str(), 1);
    return;
  }
}
// NOLINTEND(concurrency-mt-unsafe)

}  // namespace sharp::tools
