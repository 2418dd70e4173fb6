#include "trace/stack.hpp"

#include <execinfo.h>
#include <fmt/format.h>

#include <filesystem>
#include <span>

#include "base/bytes.hpp"
#include "base/digest.hpp"
#include "base/shared_library.hpp"

namespace sharp {
namespace {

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

Bytes build_id_of(const LoadedFile& file) {
  for (const auto& segment : file.segments) {
    if (segment.p_type != PT_NOTE) continue;
    const auto* notes = reinterpret_cast<const std::byte*>(file.base + segment.p_vaddr);
    if (const Bytes id = find_build_id({notes, segment.p_memsz}); !id.empty()) return id;
  }
  return {};
}

}  // namespace

Stack::Stack() : count_(static_cast<std::size_t>(::backtrace(frames_.data(), kMaxFrames))) {}

std::uint64_t Stack::digest() const {
  return Digest().add(std::as_bytes(std::span(frames_).first(count_))).value();
}

std::string Stack::describe() const {
  const LoadedFile own = find_loaded_file(reinterpret_cast<std::uintptr_t>(&build_id_of));
  std::string text;
  for (void* frame : std::span(frames_).first(count_)) {
    // A return address may belong to the line after the call.
    const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(frame) - 1;
    const LoadedFile module = find_loaded_file(address);
    if (module.path == nullptr) continue;
    if (module.base == own.base) {
      text.clear();
      continue;
    }
    std::error_code unresolved;
    const std::filesystem::path path = std::filesystem::canonical(
        *module.path == '\0' ? "/proc/self/exe" : module.path, unresolved);
    const Bytes build_id = build_id_of(module);
    const std::span id(reinterpret_cast<const std::uint8_t*>(build_id.data()), build_id.size());
    text += fmt::format("{:x} {:02x} {}\n", address - module.base, fmt::join(id, ""),
                        unresolved ? module.path : path.string());
  }
  return text;
}

}  // namespace sharp
