#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

#include "client/client.hpp"
#include "nccl/abi.hpp"
#include "nccl/errors.hpp"

namespace sharp::nccl {

// An endpoint's name, in a form that can be sent.
struct Address {
  static Address of(const client::Client& client) {
    const client::Name name = client.name();
    Address address;
    if (name.size() > address.bytes.size()) {
      throw Failure(Result::internal_error, "the endpoint's name does not fit NCCL's handle");
    }
    address.size = static_cast<std::uint8_t>(name.size());
    std::ranges::copy(name, address.bytes.begin());
    return address;
  }

  client::Name name() const {
    return {bytes.begin(), bytes.begin() + std::min<std::size_t>(size, bytes.size())};
  }
  // As the client's provider prints it.
  std::string text(const client::Client& client) const {
    std::array<char, 128> buffer{};
    std::size_t length = buffer.size() - 1;
    fi_av_straddr(client.av.get(), bytes.data(), buffer.data(), &length);
    return buffer.data();
  }
  auto operator<=>(const Address&) const = default;

  std::uint8_t size = 0;
  std::array<std::byte, 95> bytes{};
};

// What listening gives NCCL to pass to the other side. NCCL does not align it.
struct Handle {
  static constexpr std::uint32_t kMagic = 0x53485201;  // Its last byte is the protocol's version.

  static Handle read(const void* from) {
    require(from != nullptr, "a handle is null");
    Handle handle;
    std::memcpy(&handle, from, sizeof handle);
    require(handle.magic == kMagic, "a handle is not from this release of the sharp plugin");
    return handle;
  }
  void write(void* to) const { std::memcpy(to, this, sizeof *this); }

  std::uint32_t magic = kMagic;
  std::uint32_t listener = 0;
  Address address{};
  // The connecting side keeps its Sender here, from one call of a non-blocking connect to the next.
  void* pending = nullptr;
};

static_assert(sizeof(Handle) <= kHandleSize);

}  // namespace sharp::nccl
