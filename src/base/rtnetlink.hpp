#pragma once

#include <sys/socket.h>
// This must follow the C library's.
#include <linux/rtnetlink.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"

// Reads the kernel's tables of the calling thread's network namespace.
namespace sharp::rtnetlink {

// Calls `visit(type, payload)` for each of the netlink messages or attributes in `data`.
template <class Head>
void for_each_record(Bytes data, auto Head::* length, auto Head::* type, auto visit) {
  while (data.size() >= sizeof(Head)) {
    const auto head = load<Head>(data.data());
    const std::size_t size = head.*length;
    if (size < sizeof(Head) || size > data.size()) return;
    visit(head.*type & NLA_TYPE_MASK, data.first(size).subspan(sizeof(Head)));
    data = data.subspan(std::min((size + 3) / 4 * 4, data.size()));
  }
}

void for_each_attribute(Bytes data, auto visit) {
  for_each_record(data, &rtattr::rta_len, &rtattr::rta_type, visit);
}

inline std::string string_in(Bytes value) {
  const std::string_view text(reinterpret_cast<const char*>(value.data()), value.size());
  return std::string(text.substr(0, text.find('\0')));
}

// Calls `visit(head, attributes)` for each row of the table that `request` names, such as
// RTM_GETLINK with ifinfomsg. A table that cannot be read has no rows.
template <class Head>
void for_each_row(std::uint16_t request, auto visit) {
  const Descriptor socket(::socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));
  const struct {
    nlmsghdr head;
    Head body;
  } dump{{sizeof dump, request, NLM_F_REQUEST | NLM_F_DUMP, 0, 0}, {}};
  std::vector<std::byte> buffer(32 * KiB);  // The most that the kernel puts in one datagram.
  bool is_done = !socket || ::send(socket.get(), &dump, sizeof dump, 0) < 0;
  const auto read_row = [&](int type, Bytes row) {
    is_done = is_done || type == NLMSG_DONE || type == NLMSG_ERROR;
    if (type >= RTM_BASE && row.size() >= sizeof(Head)) {
      visit(load<Head>(row.data()), row.subspan(sizeof(Head)));
    }
  };
  while (!is_done) {
    const ssize_t size = ::recv(socket.get(), buffer.data(), buffer.size(), 0);
    if (size < 0 && errno == EINTR) continue;
    if (size <= 0) break;
    for_each_record(Bytes(buffer).first(static_cast<std::size_t>(size)), &nlmsghdr::nlmsg_len,
                    &nlmsghdr::nlmsg_type, read_row);
  }
}

}  // namespace sharp::rtnetlink
