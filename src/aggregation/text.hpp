#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <string>
#include <string_view>

#include "base/bytes.hpp"

// Text that comes from outside: from a file, or from the other end of a connection.
namespace sharp::aggregation {

// With a '?' for each byte that a terminal or a log should not get.
std::string printable(std::string_view text);
std::string printable(Bytes text);

struct TextFile {
  std::string text;  // Without a byte order mark.
  struct stat status{};
};

// Throws Error(Status::invalid) unless it is a regular file of at most `most` bytes. The text
// completes "the file ...", as in "cannot be opened: Permission denied".
TextFile read_text_file(const std::string& path, std::size_t most);

}  // namespace sharp::aggregation
