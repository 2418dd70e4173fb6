#include "trace/stack.hpp"

#include <execinfo.h>
#include <fmt/format.h>
#include <link.h>

#include <filesystem>
#include <span>

#include "base/bytes.hpp"
#include "base/digest.hpp"

namespace sharp {
namespace {

// The loaded file that holds an address.
struct Module {
  std::uintptr_t address;
  std::uintptr_t base = 0;
  const char* path = nullptr;  // Empty for the program itself.
  Bytes build_id{};
};

Bytes find_build_id(Bytes notes) {
  const auto padded = [](std::size_t size) { return (size + 3) / 4 * 4; };
  while (notes.size() >= sizeof(ElfW(Nhdr))) {
    const auto note = load<ElfW(Nhdr)>(notes.data());
    const std::size_t start = sizeof note + padded(note.n_namesz);
    if (start + padded(note.n_descsz) > notes.size()) break;
    if (note.n_type == NT_GNU_BUILD_ID) return notes.subspan(start, note.n_descsz);
    notes = notes.subspan(start + padded(note.n_descsz));
  }
  return {};
}

int examine(dl_phdr_info* info, std::size_t /*size*/, void* result) {
  auto& module = *static_cast<Module*>(result);
  bool holds_address = false;
  Bytes build_id;
  for (const ElfW(Phdr) & segment : std::span(info->dlpi_phdr, info->dlpi_phnum)) {
    const std::uintptr_t start = info->dlpi_addr + segment.p_vaddr;
    holds_address |= segment.p_type == PT_LOAD && module.address - start < segment.p_memsz;
    if (segment.p_type == PT_NOTE && build_id.empty()) {
      build_id = find_build_id({reinterpret_cast<const std::byte*>(start), segment.p_memsz});
    }
  }
  if (holds_address) module = {module.address, info->dlpi_addr, info->dlpi_name, build_id};
  return holds_address ? 1 : 0;
}

Module module_of(std::uintptr_t address) {
  Module module{address};
  ::dl_iterate_phdr(examine, &module);
  return module;
}

}  // namespace

Stack::Stack() : count_(static_cast<std::size_t>(::backtrace(frames_.data(), kMaxFrames))) {}

std::uint64_t Stack::digest() const {
  return Digest().add(std::as_bytes(std::span(frames_).first(count_))).value();
}

std::string Stack::describe() const {
  const Module own = module_of(reinterpret_cast<std::uintptr_t>(&examine));
  std::string text;
  for (void* frame : std::span(frames_).first(count_)) {
    // A return address may belong to the line after the call.
    const Module module = module_of(reinterpret_cast<std::uintptr_t>(frame) - 1);
    if (module.path == nullptr) continue;
    if (module.base == own.base) {
      text.clear();
      continue;
    }
    std::error_code unresolved;
    const std::filesystem::path path = std::filesystem::canonical(
        *module.path == '\0' ? "/proc/self/exe" : module.path, unresolved);
    const std::span id(reinterpret_cast<const std::uint8_t*>(module.build_id.data()),
                       module.build_id.size());
    text += fmt::format("{:x} {:02x} {}\n", module.address - module.base, fmt::join(id, ""),
                        unresolved ? module.path : path.string());
  }
  return text;
}

}  // namespace sharp
