#pragma once

#include <charconv>
#include <memory>
#include <optional>
#include <sstream>
#include <string>
#include <string_view>

#include "base/list_filter.hpp"

namespace sharp::nccl {

// A value of NCCL_SOCKET_IFNAME or NCCL_IB_HCA: [^][=]NAME[:PORT],...
//
// It is read as NCCL reads it, so that both choose the same hardware. A name is a prefix, or after
// `=` the whole name. After `^` the list is of what to leave out. Case and spaces count, and what
// follows a port is ignored.
class NameFilter {
 public:
  explicit NameFilter(std::string_view value)
      : excludes_(take(value, '^')), is_exact_(take(value, '=')), entries_(value, excludes_) {}

  bool names_its_choice() const { return entries_.names_its_choice(); }

  // An interface has no port.
  bool admits(std::string_view name, std::optional<int> port = std::nullopt) const {
    return entries_.admits([&](const Entry& entry) {
      return !entry.name.empty() &&
             (is_exact_ ? name == entry.name : name.starts_with(entry.name)) &&
             (!port || !entry.port || port == entry.port);
    });
  }

 private:
  struct Entry {
    explicit Entry(const std::string& item) {
      std::istringstream fields(item);
      std::string number;
      std::getline(std::getline(fields, name, ':'), number, ':');
      if (number.empty()) return;
      std::from_chars(number.data(), std::to_address(number.end()), port.emplace(0));
    }

    std::string name;
    std::optional<int> port;
  };

  static bool take(std::string_view& text, char mark) {
    const bool is_marked = text.starts_with(mark);
    if (is_marked) text.remove_prefix(1);
    return is_marked;
  }

  bool excludes_;
  bool is_exact_;
  ListFilter<Entry> entries_;
};

}  // namespace sharp::nccl
