#include "prov/inner/inner_sockets.hpp"

#include <fcntl.h>

#include <climits>
#include <filesystem>

#include "base/descriptor.hpp"
#include "base/parse.hpp"

namespace sharp::prov {
namespace {

bool joins(int socket, const SocketAddress& other, const std::optional<SocketAddress>& own) {
  const std::optional<SocketAddress> near = SocketAddress::near_end_of(socket);
  const std::optional<SocketAddress> far = SocketAddress::far_end_of(socket);
  return near && far && far->host() == other.host() &&
         (far->port() == other.port() ||
          (own && near->host() == own->host() && near->port() == own->port()));
}

}  // namespace

void shut_down_connections(const SocketAddress& other, const std::optional<SocketAddress>& own) {
  std::error_code error;
  for (std::filesystem::directory_iterator entry("/proc/self/fd", error), end;
       !error && entry != end; entry.increment(error)) {
    int number = 0;
    if (!parse_number(entry->path().filename().native(), 0, INT_MAX, number) ||
        !joins(number, other, own)) {
      continue;
    }
    // Another thread may close that number and open another, but cannot change what a copy is.
    const Descriptor copy(::fcntl(number, F_DUPFD_CLOEXEC, 0));
    if (copy && joins(copy.get(), other, own)) ::shutdown(copy.get(), SHUT_RDWR);
  }
}

}  // namespace sharp::prov
