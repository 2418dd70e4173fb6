#include "aggregation/secret.hpp"

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/opensslv.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <span>

#include "aggregation/text.hpp"
#include "base/parse.hpp"
#include "base/shared_library.hpp"

namespace sharp::aggregation {
namespace {

struct Libcrypto {
  SharedLibrary library{"libcrypto.so." OPENSSL_MSTR(OPENSSL_SHLIB_VERSION)};
  SHARP_IMPORT(CRYPTO_memcmp);
  SHARP_IMPORT(ERR_pop_to_mark);
  SHARP_IMPORT(ERR_set_mark);
  SHARP_IMPORT(EVP_Q_mac);
  SHARP_IMPORT(OSSL_LIB_CTX_new);
  // Using the default context would decide which providers the host program gets in it. This one is
  // never freed, since OpenSSL may have shut down by then.
  OSSL_LIB_CTX* context = OSSL_LIB_CTX_new();
};

const Libcrypto& libcrypto() try {
  static const Libcrypto loaded;
  return loaded;
} catch (const Error& error) {
  throw Error(error.status(), "proving the secret needs OpenSSL's libcrypto: {}", error.what());
}

std::string quoted_for_shell(std::string_view path) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-+";
  if (path.find_first_not_of(kPlain) == std::string_view::npos) return std::string(path);
  std::string quoted = "'";
  for (const char c : path) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

std::string command_to_make(std::string_view file) {
  return fmt::format("(umask 077; head -c 32 /dev/urandom | base64 > {})", file);
}

// systemd gives a service its credentials through an access control list, whose mask shows in the
// mode as the group's permissions.
bool has_acl_for_this_user_only(const std::string& path) {
  struct {
    posix_acl_xattr_header header;
    std::array<posix_acl_xattr_entry, 8> entries;
  } acl{};
  if (::getxattr(path.c_str(), "system.posix_acl_access", &acl, sizeof acl) <= 0) return false;
  return std::ranges::all_of(acl.entries, [](const posix_acl_xattr_entry& entry) {
    return entry.e_perm == 0 || entry.e_tag == ACL_USER_OBJ || entry.e_tag == ACL_MASK ||
           (entry.e_tag == ACL_USER && entry.e_id == ::geteuid());
  });
}

TextFile read_secret_file(const std::string& path) try {
  return read_text_file(path, Secret::kMostSize);
} catch (const Error& error) {
  // The advice must not overwrite something that is there.
  const bool is_missing = ::access(path.c_str(), F_OK) != 0;
  throw Error(Status::invalid, "the secret file {} {}; {}: {}", path, error.what(),
              is_missing ? "make one with" : "set FI_SHARP_SECRET_FILE to one that is made with",
              command_to_make(is_missing ? quoted_for_shell(path) : "~/.sharp-secret"));
}

}  // namespace

Secret Secret::read(const std::string& path) {
  if (path.empty()) {
    throw Error(Status::invalid,
                "FI_SHARP_SECRET_FILE is not set; give the job and its aggregators one secret, "
                "made with: {}; export FI_SHARP_SECRET_FILE=~/.sharp-secret",
                command_to_make("~/.sharp-secret"));
  }
  const TextFile file = read_secret_file(path);
  const mode_t mode = file.status.st_mode;
  if ((mode & (S_IRGRP | S_IWGRP | S_IROTH | S_IWOTH)) != 0 && !has_acl_for_this_user_only(path)) {
    throw Error(Status::invalid,
                "the secret file {} is open to other users (mode {:03o}); mend that with: chmod "
                "600 {}",
                path, mode & ACCESSPERMS, quoted_for_shell(path));
  }
  const std::string_view key = trim(file.text);
  if (key.size() < kLeastSize) {
    throw Error(Status::invalid,
                "the secret in {} is too short: it has {} bytes and needs {}; make one with: {}",
                path, key.size(), kLeastSize, command_to_make(quoted_for_shell(path)));
  }
  return Secret(key);
}

Secret::Secret(std::string_view key) : key_(key) {
  prove({});  // A library that is missing or does not work shows now, and not in a handshake.
}

Secret::~Secret() {
  ::explicit_bzero(key_.data(), key_.size());
}

Secret::Proof Secret::prove(Bytes message) const {
  const Libcrypto& crypto = libcrypto();
  Proof proof{};
  // The thread's queue of errors is the host program's.
  crypto.ERR_set_mark();
  const bool has_worked =
      crypto.EVP_Q_mac(crypto.context, "HMAC", nullptr, "SHA256", nullptr, key_.data(), key_.size(),
                       reinterpret_cast<const unsigned char*>(message.data()), message.size(),
                       reinterpret_cast<unsigned char*>(proof.data()), proof.size(),
                       nullptr) != nullptr;
  crypto.ERR_pop_to_mark();
  if (!has_worked) throw Error(Status::unsupported, "OpenSSL's libcrypto fails at HMAC-SHA-256");
  return proof;
}

bool Secret::verify(Bytes message, Bytes proof) const {
  const Proof expected = prove(message);
  return proof.size() == expected.size() &&
         libcrypto().CRYPTO_memcmp(proof.data(), expected.data(), expected.size()) == 0;
}

}  // namespace sharp::aggregation
