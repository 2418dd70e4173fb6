#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/interfaces.hpp"
#include "base/list_filter.hpp"

namespace sharp {

// "10.0.0.0/8", or an address alone.
std::optional<Subnet> parse_subnet(const std::string& text);

// A value of FI_SHARP_IFACE: the interfaces to choose from, and after a `^` those to leave out.
// An item is the name of an interface or a domain, with any of the shell's wildcards, an address,
// or a subnet in CIDR notation.
class InterfaceFilter {
 public:
  explicit InterfaceFilter(std::string_view value);

  bool names_its_choice() const { return included_.names_its_choice(); }

  // `domain` is a provider's name for the device behind the interface. Either may be absent.
  bool admits(const Interface* interface, std::string_view domain = {}) const;
  bool excludes(const Interface* interface, std::string_view domain = {}) const;
  std::vector<Interface> select(std::vector<Interface> interfaces) const;

 private:
  struct Item {
    explicit Item(std::string_view text);
    bool matches(const Interface* interface, std::string_view domain) const;

    std::string pattern;
    std::optional<Subnet> subnet;
  };

  ListFilter<Item> included_;
  std::optional<ListFilter<Item>> excluded_;
};

// What a user is told of a `value` of `variable` that leaves none of the `usable` names.
std::string describe_unusable(std::string_view variable, std::string_view value,
                              const std::vector<std::string>& usable);
// The interfaces that are up, for that list.
std::vector<std::string> list_usable(const std::vector<Interface>& interfaces);

}  // namespace sharp
