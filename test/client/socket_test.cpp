#include "client/socket.hpp"

#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "support/catch.hpp"

namespace sharp::test {
namespace {

using client::Socket;

// NOLINTNEXTLINE(cppcoreguidelines-avoid-non-const-global-variables): `listen` has no context
thread_local bool next_listen_collides = false;

// The conformance programs choose their rank 0 by who can listen.
TEST_CASE("a listener that collides with another tries again, unless that one has won",
          "[socket]") {
  next_listen_collides = true;
  const Socket listener = Socket::listen("127.0.0.1:0");
  CHECK_FALSE(next_listen_collides);
  const std::string address = "127.0.0.1:" + listener.local_name().second;
  CHECK(Socket::connect(address, client::Seconds(0)));
  CHECK_THROWS_WITH(Socket::listen(address),
                    "rank 0 cannot listen on " + address + ": Address already in use");
}

}  // namespace
}  // namespace sharp::test

// A real collision takes thousands of tries.
extern "C" int listen(int fd, int n) noexcept {
  if (!std::exchange(sharp::test::next_listen_collides, false)) {
    return static_cast<int>(::syscall(SYS_listen, fd, n));
  }
  errno = EADDRINUSE;
  return -1;
}
