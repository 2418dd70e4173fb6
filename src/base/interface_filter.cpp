#include "base/interface_filter.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>

#include "base/parse.hpp"

namespace sharp {

std::optional<Subnet> parse_subnet(const std::string& text) {
  const std::size_t slash = text.find('/');
  const std::string host = text.substr(0, slash);
  const bool is_ipv4 = host.find(':') == std::string::npos;
  const unsigned width = is_ipv4 ? 32 : 128;
  unsigned prefix = width;
  Subnet subnet;
  if (::inet_pton(AF_INET6, (is_ipv4 ? "::ffff:" + host : host).c_str(), &subnet.address) != 1 ||
      (slash != std::string::npos && !parse_number(text.substr(slash + 1), 0U, width, prefix))) {
    return std::nullopt;
  }
  subnet.prefix -= width - prefix;
  return subnet;
}

// Each exclusion may repeat the `^`.
InterfaceFilter::Item::Item(std::string_view text) : pattern(trim(text)) {
  if (pattern.starts_with('^')) pattern.erase(0, 1);
  subnet = parse_subnet(pattern);
}

bool InterfaceFilter::Item::matches(const Interface* interface, std::string_view domain) const {
  if (subnet) return interface != nullptr && subnet->contains(interface->subnet.address);
  const auto is_named = [&](std::string_view name) {
    return !name.empty() && ::fnmatch(pattern.c_str(), std::string(name).c_str(), 0) == 0;
  };
  return is_named(domain) || (interface != nullptr && is_named(interface->name));
}

InterfaceFilter::InterfaceFilter(std::string_view value)
    : included_(trim(value.substr(0, value.find('^'))), false) {
  if (const std::size_t mark = value.find('^'); mark != std::string_view::npos) {
    excluded_.emplace(value.substr(mark + 1), true);
  }
}

bool InterfaceFilter::excludes(const Interface* interface, std::string_view domain) const {
  return excluded_ &&
         !excluded_->admits([&](const Item& item) { return item.matches(interface, domain); });
}

bool InterfaceFilter::admits(const Interface* interface, std::string_view domain) const {
  return included_.admits([&](const Item& item) { return item.matches(interface, domain); }) &&
         !excludes(interface, domain);
}

std::vector<Interface> InterfaceFilter::select(std::vector<Interface> interfaces) const {
  std::erase_if(interfaces, [&](const Interface& interface) {
    return interface.reach == Reach::down || !admits(&interface);
  });
  return interfaces;
}

std::string describe_unusable(std::string_view variable, std::string_view value,
                              const std::vector<std::string>& usable) {
  return describe_invalid(
      variable, value,
      fmt::format("a list of names, addresses or subnets, with ^ before those to leave out, that "
                  "leaves one of these: {}",
                  usable.empty() ? "(none is up)" : fmt::to_string(fmt::join(usable, ", "))));
}

std::vector<std::string> list_usable(const std::vector<Interface>& interfaces) {
  std::vector<std::string> texts;
  for (const Interface& interface : interfaces) {
    // Every interface has a link-local address of IPv6, and a host may have hundreds of them.
    const bool is_routine = !interface.subnet.is_ipv4() && interface.subnet.is_link_local();
    if (interface.reach != Reach::down && !is_routine) texts.push_back(interface.text());
  }
  return texts;
}

}  // namespace sharp
