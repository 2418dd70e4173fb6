#include "aggregation/address_list.hpp"

#include <arpa/inet.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <string>

#include "aggregation/text.hpp"
#include "base/parse.hpp"

namespace sharp::aggregation {
namespace {

constexpr std::size_t kMostListBytes = 1 * MiB;
constexpr std::size_t kMostHostName = 253;
constexpr std::string_view kNameCharacters = "abcdefghijklmnopqrstuvwxyz0123456789.-_";

Error bad_address(std::string_view text, std::string_view cause) {
  return {Status::invalid, "\"{}\" {}", printable(text.substr(0, 80)), cause};
}

bool is_ip_address(int family, const std::string& host) {
  in6_addr ignored{};
  return ::inet_pton(family, host.c_str(), &ignored) == 1;
}

// The two return one spelling for each host, so that lists can be compared.
std::string read_ipv6(std::string_view text, std::string_view host) {
  const std::string number(host.substr(0, host.find('%')));
  const std::string_view zone = host.substr(number.size());
  in6_addr address{};
  if (::inet_pton(AF_INET6, number.c_str(), &address) != 1 || zone == "%" ||
      printable(host) != host) {
    throw bad_address(text, "has no IPv6 address between its brackets");
  }
  std::array<char, INET6_ADDRSTRLEN> shortest{};
  ::inet_ntop(AF_INET6, &address, shortest.data(), shortest.size());
  return shortest.data() + std::string(zone);
}

std::string read_host(std::string_view text, std::string_view host) {
  if (host.empty()) throw bad_address(text, "has no host: write HOST:PORT");
  if (host.starts_with('[') && host.ends_with(']')) {
    return read_ipv6(text, host.substr(1, host.size() - 2));
  }
  std::string name = to_lower(host);
  if (name.size() > kMostHostName || name.find_first_not_of(kNameCharacters) != std::string::npos) {
    throw bad_address(text, "is not HOST:PORT or [IPv6]:PORT");
  }
  // The resolver would read 10.1 as 10.0.0.1, and 010.0.0.1 as 8.0.0.1.
  if (name.find_first_not_of("0123456789.") == std::string::npos && !is_ip_address(AF_INET, name)) {
    throw bad_address(text, "has no valid IPv4 address: write four numbers without leading zeros");
  }
  return name;
}

void add_addresses(std::string_view text, std::vector<Address>& list) {
  constexpr std::string_view kSeparators = ",; \t\r\n";
  for (std::size_t start = text.find_first_not_of(kSeparators); start != std::string_view::npos;) {
    const std::size_t end = text.find_first_of(kSeparators, start);
    const std::string_view item = text.substr(start, end - start);
    Address address = parse_address(item);
    if (std::ranges::count(list, address) > 0) throw bad_address(item, "is listed twice");
    if (list.size() == kMostAggregators) {
      throw Error(Status::invalid, "there are more than {} aggregators", kMostAggregators);
    }
    list.push_back(std::move(address));
    start = text.find_first_not_of(kSeparators, end);
  }
}

std::string read_list_text(const std::string& path) try {
  std::string text = read_text_file(path, kMostListBytes).text;
  if (std::ranges::count(text, '\0') > 0) {
    throw Error(Status::invalid, "is in UTF-16, or is not text: save it as UTF-8");
  }
  return text;
} catch (const Error& error) {
  throw Error(Status::invalid, "the file {} {}", path, error.what());
}

std::vector<Address> read_list_file(const std::string& path) {
  const std::string text = read_list_text(path);
  std::vector<Address> list;
  std::string_view rest = text;
  for (std::size_t number = 1; !rest.empty(); ++number) {
    const std::string_view line = rest.substr(0, rest.find_first_of("\r\n"));
    rest.remove_prefix(line.size());
    rest.remove_prefix(rest.starts_with("\r\n") ? 2 : std::min<std::size_t>(rest.size(), 1));
    try {
      add_addresses(line.substr(0, line.find('#')), list);
    } catch (const Error& error) {
      throw Error(Status::invalid, "{}, line {}: {}", path, number, error.what());
    }
  }
  if (list.empty()) throw Error(Status::invalid, "the file {} lists no aggregator", path);
  return list;
}

}  // namespace

Address parse_address(std::string_view text, bool allows_port_zero) {
  text = trim(text);
  const std::size_t colon = text.rfind(':');
  const std::string_view host = text.substr(0, colon);
  if (text.find("://") != std::string_view::npos) {
    throw bad_address(text, "is a URL: write HOST:PORT");
  }
  if (!text.starts_with('[') && host.find(':') != std::string_view::npos) {
    throw bad_address(text, "has several colons: write HOST:PORT, or [IPv6]:PORT with brackets");
  }
  if (colon == std::string_view::npos || text.ends_with(':') || text.ends_with(']')) {
    throw bad_address(text, "has no port: write HOST:PORT");
  }
  Address address{read_host(text, host)};
  const std::uint16_t least = allows_port_zero ? 0 : 1;
  if (!parse_number<std::uint16_t>(text.substr(colon + 1), least, UINT16_MAX, address.port)) {
    throw bad_address(text, fmt::format("has no port from {} to {}", least, UINT16_MAX));
  }
  return address;
}

std::vector<Address> read_address_list(std::string_view value) {
  const std::string text(trim(value));
  const auto has = [&](const char* part) { return text.find(part) != std::string::npos; };
  if (has("/") && !has("://")) return read_list_file(text);
  if (!has(":")) {
    if (::access(text.c_str(), F_OK) == 0) return read_list_file(text);
    throw bad_address(text, "is not a file, and has no port: write HOST:PORT");
  }
  std::vector<Address> list;
  add_addresses(text, list);
  return list;
}

}  // namespace sharp::aggregation
