#include "client/owner.hpp"

#include <dlfcn.h>
#include <rdma/fi_cm.h>

#include <stdexcept>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "client/find_provider.hpp"

namespace sharp::client {
namespace {

// If libfabric has loaded sharp already, that copy serves, so that the process has one trace file.
void* open_engine() {
  constexpr const char* kFile = "libsharp-engine.so";
  if (void* loaded = ::dlopen(kFile, RTLD_NOW | RTLD_NOLOAD)) return loaded;
  // From an installed library, an installed program, and two depths of the build folder.
  const std::string path = find_beside(kFile, {".", SHARP_LIB_FROM_BIN, "../../prov", "../prov"});
  void* library = ::dlopen(path.empty() ? kFile : path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw std::runtime_error(::dlerror());  // NOLINT(*-mt-unsafe)
  return library;
}

void* in_engine(const char* name) {
  static void* const library = open_engine();
  void* function = ::dlsym(library, name);
  if (function == nullptr) throw std::runtime_error(::dlerror());  // NOLINT(*-mt-unsafe)
  return function;
}

}  // namespace

#define SHARP_IN_ENGINE(function) reinterpret_cast<decltype(&(function))>(in_engine(#function))

std::uint64_t find_host() {
  return SHARP_IN_ENGINE(sharp_owner_host)();
}

Owner::Owner(sharp_owner transport) : poll_(SHARP_IN_ENGINE(sharp_owner_poll)) {
  transport.complete = [](void* /*owner*/, void* context, int error, const char* reason) {
    auto& completion = *static_cast<Completion*>(context);
    error == 0 ? completion.succeed(0) : completion.fail(error, reason);
  };
  ErrorData why{};
  fid_ep* opened = nullptr;
  if (SHARP_IN_ENGINE(sharp_owner_open)(&transport, &opened, why.data(), why.size()) != 0) {
    throw std::runtime_error(why.data());
  }
  ep_.reset(opened);
}

Name Owner::name(fi_addr_t address) const {
  sharp_member self{address, {}};
  std::size_t size = sizeof self.name;
  check(fi_getname(&ep_->fid, &self.name, &size), "fi_getname");
  const Bytes bytes = bytes_of(self);
  return {bytes.begin(), bytes.end()};
}

std::optional<Group> Owner::join(std::span<const Name> names, Seconds timeout,
                                 const std::function<void()>& while_waiting,
                                 std::string_view key) const {
  Completion joined;  // First, so that it outlives the handle of a join that is given up.
  Group group;
  std::vector<sharp_member> members;
  for (const Name& name : names) {
    if (name.size() != sizeof(sharp_member)) throw std::runtime_error("a member has no owner");
    group.members.push_back(members.emplace_back(load<sharp_member>(name.data())).address);
  }
  group.handle = open<fid_mc>("sharp_owner_join", [&](auto out) {
    return SHARP_IN_ENGINE(sharp_owner_join)(ep(), members.data(), members.size(), key.data(),
                                             key.size(), out, joined.context());
  });
  const auto poll_both = [&] {
    while_waiting();
    poll(0);
  };
  if (!wait(joined, poll_both, Deadline(timeout))) return std::nullopt;
  joined.throw_if_failed();
  return group;
}

}  // namespace sharp::client
