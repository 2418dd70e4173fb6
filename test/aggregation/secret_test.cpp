#include "aggregation/secret.hpp"

#include <fmt/format.h>
#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <sys/xattr.h>

#include <array>
#include <cstdlib>

#include "aggregation/loopback.hpp"

namespace sharp::aggregation::loopback {
namespace {

std::string refusal_of_secret(const std::string& path) {
  return failure_of([&] { Secret::read(path); });
}

TEST_CASE("a proof is HMAC-SHA-256", "[aggregation][secret]") {
  const Secret secret("Jefe");  // RFC 4231, test case 2.
  const Bytes message = text_bytes("what do ya want for nothing?");
  Secret::Proof proof = secret.prove(message);
  std::string hex;
  for (const std::byte each : proof) hex += fmt::format("{:02x}", static_cast<int>(each));
  CHECK(hex == "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843");
  CHECK(secret.verify(message, proof));
  CHECK_FALSE(secret.verify(message, Bytes(proof).first(31)));
  CHECK_FALSE(secret.verify(message, {}));
  proof.back() ^= std::byte{1};
  CHECK_FALSE(secret.verify(message, proof));
}

TEST_CASE("what an editor puts around a secret does not count", "[aggregation][secret]") {
  const test::Scratch folder;
  const std::string key(kKey);
  for (const std::string& text : {key, key + "\n", key + "\r\n", "\xef\xbb\xbf" + key + " \n\n"}) {
    CHECK(Secret::read(write_file(folder, "secret", text)).verify({}, Secret(key).prove({})));
  }
}

TEST_CASE("the advice for a bad secret file mends it", "[aggregation][secret]") {
  const test::Scratch folder;
  const std::string name = "Ann's secret";
  const auto [text, mode, cause] = GENERATE(table<std::string_view, mode_t, const char*>({
      {"", 0, "No such file"},
      {"", 0600, "it has 0 bytes and needs 16"},
      {"fifteen letters\r\n", 0600, "it has 15 bytes"},
      {kKey, 0640, "open to other users (mode 640)"},
      {kKey, 0620, "mode 620"},
      {kKey, 0604, "mode 604"},
      {kKey, 0602, "mode 602"},
  }));
  const std::string path =
      mode == 0 ? folder.path() + "/" + name : write_file(folder, name, text, mode);
  const std::string refusal = refusal_of_secret(path);
  REQUIRE_THAT(refusal, contains(path) && contains(cause) && contains("with: "));
  // NOLINTNEXTLINE(cert-env33-c, concurrency-mt-unsafe)
  CHECK(std::system(refusal.substr(refusal.rfind("with: ") + 6).c_str()) == 0);
  CHECK(refusal_of_secret(path).empty());
}

TEST_CASE("a secret is a regular file, and must be named", "[aggregation][secret]") {
  const test::Scratch folder;
  const std::string pipe = folder.path() + "/pipe";
  REQUIRE(::mkfifo(pipe.c_str(), 0600) == 0);
  for (const std::string& path : {folder.path(), pipe}) {
    CHECK_THAT(refusal_of_secret(path), contains("not a regular file") && !contains("> " + path));
  }
  CHECK_THAT(refusal_of_secret(write_file(folder, "long", std::string(5000, 'x'))),
             contains("longer than 4096 bytes"));
  CHECK_THAT(refusal_of_secret(""), contains("FI_SHARP_SECRET_FILE is not set") && contains("077"));
}

TEST_CASE("a secret may be given to its reader by an ACL, as systemd does",
          "[aggregation][secret]") {
  const test::Scratch folder;
  const std::string path = write_file(folder, "secret", kKey, 0400);
  const auto allow = [&](uid_t user) {
    const struct {
      posix_acl_xattr_header header;
      std::array<posix_acl_xattr_entry, 5> entries;
    } acl{{POSIX_ACL_XATTR_VERSION},
          {{{ACL_USER_OBJ, ACL_READ, 0},
            {ACL_USER, ACL_READ, user},
            {ACL_GROUP_OBJ, 0, 0},
            {ACL_MASK, ACL_READ, 0},
            {ACL_OTHER, 0, 0}}}};
    return ::setxattr(path.c_str(), "system.posix_acl_access", &acl, sizeof acl, 0) == 0;
  };
  if (!allow(::geteuid() + 1)) {
    WARN("this file system has no ACLs");
    return;
  }
  CHECK_THAT(refusal_of_secret(path), contains("mode 440"));
  REQUIRE(allow(::geteuid()));
  CHECK(refusal_of_secret(path).empty());
}

}  // namespace
}  // namespace sharp::aggregation::loopback
