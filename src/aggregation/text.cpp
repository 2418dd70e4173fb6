#include "aggregation/text.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "base/descriptor.hpp"
#include "base/status.hpp"

namespace sharp::aggregation {

std::string printable(std::string_view text) {
  std::string safe(text);
  std::ranges::replace_if(safe, [](char c) { return c < ' ' || c > '~'; }, '?');
  return safe;
}

std::string printable(Bytes text) {
  return printable({reinterpret_cast<const char*>(text.data()), text.size()});
}

TextFile read_text_file(const std::string& path, std::size_t most) {
  const auto failure = [] {
    return Error(Status::invalid, "cannot be read: {}", std::generic_category().message(errno));
  };
  TextFile file;
  // Opening a named pipe would otherwise wait for a writer.
  const Descriptor fd(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY));
  if (!fd || ::fstat(fd.get(), &file.status) != 0) throw failure();
  if (!S_ISREG(file.status.st_mode)) throw Error(Status::invalid, "is not a regular file");
  const auto size = static_cast<std::size_t>(file.status.st_size);
  if (size > most) throw Error(Status::invalid, "is longer than {} bytes", most);

  file.text.resize(size);
  const ssize_t count = TEMP_FAILURE_RETRY(::read(fd.get(), file.text.data(), size));
  if (count < 0) throw failure();
  file.text.resize(static_cast<std::size_t>(count));
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  if (file.text.starts_with(kByteOrderMark)) file.text.erase(0, kByteOrderMark.size());
  return file;
}

}  // namespace sharp::aggregation
