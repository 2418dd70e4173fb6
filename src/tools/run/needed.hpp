#pragma once

#include <link.h>

#include <cstring>
#include <fstream>
#include <string>
#include <vector>

namespace sharp::tools {

// The libraries that a program of this machine's kind names itself, or none for any other file.
// Reading them is quicker than having the dynamic linker load them all.
inline std::vector<std::string> find_needed_libraries(const std::string& program) {
  std::ifstream file(program, std::ios::binary);
  const auto read = [&](std::size_t offset, auto& into) {
    file.seekg(static_cast<std::streamoff>(offset));
    return static_cast<bool>(file.read(reinterpret_cast<char*>(&into), sizeof into));
  };
  ElfW(Ehdr) header{};
  ElfW(Shdr) section{};
  if (!read(0, header) || std::memcmp(&header.e_ident, ELFMAG, SELFMAG) != 0 ||
      header.e_shentsize != sizeof section) {
    return {};
  }
  for (std::size_t i = 0; section.sh_type != SHT_DYNAMIC; ++i) {
    if (i == header.e_shnum || !read(header.e_shoff + i * sizeof section, section)) return {};
  }
  ElfW(Shdr) strings{};
  read(header.e_shoff + section.sh_link * sizeof strings, strings);

  std::vector<std::string> names;
  ElfW(Dyn) entry{};
  for (std::size_t at = 0; at < section.sh_size && read(section.sh_offset + at, entry);
       at += sizeof entry) {
    if (entry.d_tag != DT_NEEDED) continue;
    file.seekg(static_cast<std::streamoff>(strings.sh_offset +
                                           entry.d_un.d_val));  // NOLINT(*-union-access)
    std::getline(file, names.emplace_back(), '\0');
  }
  return names;
}

}  // namespace sharp::tools
