#pragma once

#include <exception>
#include <string_view>

#include "client/client.hpp"

// The deadline of `connect`, and its errors, for both the net and the CollNet plugin.
namespace sharp::nccl {

// FI_SHARP_TIMEOUT, or without it 2 minutes.
client::Seconds set_up_limit();

// Never under 2 minutes. A join has many steps, and the provider applies the setting to each
// itself.
client::Seconds group_set_up_limit();

[[noreturn]] void throw_timed_out(client::Seconds limit);

// Throws Failure, with a message that names the client's interface, the peer and the cause.
[[noreturn]] void throw_not_connected(const client::Client& client, std::string_view peer,
                                      const std::exception& cause);

}  // namespace sharp::nccl
