#include "aggregation/address_list.hpp"

#include <chrono>

#include "aggregation/loopback.hpp"
#include "engine/settings.hpp"
#include "support/fake_platform.hpp"

namespace sharp::aggregation::loopback {
namespace {

std::string listed(const std::string& value) {
  std::string text;
  for (const Address& address : read_address_list(value)) text += address.text() + " ";
  return text;
}

std::string refusal_of_list(const std::string& value) {
  return failure_of([&] { read_address_list(value); });
}

Options options_with(const Environment& variables) {
  test::FakePlatform platform;
  platform.variables = variables;
  return read_settings(platform).aggregation;
}

TEST_CASE("a list of aggregators takes the usual spellings", "[aggregation][settings]") {
  CHECK(listed("b:2,a:1") == "b:2 a:1 ");
  CHECK(listed(" Node-1.Example:7000 ;10.0.0.1:65535,\tn_2:1\nn_2:2, ") ==
        "node-1.example:7000 10.0.0.1:65535 n_2:1 n_2:2 ");
  CHECK(listed("[2001:DB8:0::1]:7 [fe80::1%Ib0]:7") == "[2001:db8::1]:7 [fe80::1%Ib0]:7 ");
  CHECK(parse_address("[::]:0", true) == Address{"::", 0});
}

TEST_CASE("a bad address is named, with the cause", "[aggregation][settings]") {
  const auto [item, cause] = GENERATE(table<std::string, std::string>({
      {"node", "has no port"},
      {"node:", "has no port"},
      {"[::1]", "has no port"},
      {":7000", "has no host"},
      {"node:0", "has no port from 1 to 65535"},
      {"node:65536", "has no port from 1"},
      {"node:http", "has no port from 1"},
      {"fe80::1:7000", "has several colons"},
      {"[node]:1", "has no IPv6 address"},
      {"[::1:1", "is not HOST:PORT"},
      {"node[1-4]:1", "is not HOST:PORT"},
      {"10.1:1", "has no valid IPv4"},
      {"10.0.0.010:1", "has no valid IPv4"},
      {"tcp://node:1", "is a URL"},
      {"FIRST:1", "is listed twice"},
  }));
  CHECK_THAT(refusal_of_list("first:1," + item), contains('"' + item + "\" " + cause));
}

TEST_CASE("a list may be a file as people write one", "[aggregation][settings]") {
  const test::Scratch folder;
  for (const char* text : {"a:1\nb:2\n[::1]:3", "a:1\rb:2\r[::1]:3\r", "a:1, b:2;\n[::1]:3,\n",
                           "\xef\xbb\xbf# Rack 4, z:9\r\n\r\n  A:1\t# spare \xc3\xa9\r\nb:2#x\r\n"
                           "#c:3\r\n[::1]:3 \r\n\r\n"}) {
    CHECK(listed(write_file(folder, "List:1", text, 0644)) == "a:1 b:2 [::1]:3 ");
  }
}

TEST_CASE("a bad list file is named, with the line and the cause", "[aggregation][settings]") {
  using namespace std::string_view_literals;
  const test::Scratch folder;
  const std::string path = folder.path() + "/list";
  const auto refusal = [&](std::string_view text) {
    return refusal_of_list(write_file(folder, "list", text));
  };
  CHECK_THAT(refusal_of_list(path), contains(path + " cannot be read: No such file"));
  CHECK_THAT(refusal_of_list("no-such-list"), contains("is not a file, and has no port"));
  CHECK_THAT(refusal_of_list(folder.path()), contains("is not a regular file"));
  CHECK(refusal("a:1\r\n\r\nb 2\r\n") == path + ", line 3: \"b\" has no port: write HOST:PORT");
  CHECK(refusal("[::1]:1\n[0::1]:1") == path + ", line 2: \"[0::1]:1\" is listed twice");
  CHECK_THAT(refusal(""), contains(path + " lists no aggregator"));
  CHECK_THAT(refusal("# a:1\n\n"), contains(path + " lists no aggregator"));
  CHECK_THAT(refusal("\xff\xfez\0:\0"sv), contains("UTF-16"));

  std::string many;
  for (std::size_t port = 1; port <= kMostAggregators; ++port) many += fmt::format("a:{}\n", port);
  CHECK(refusal(many).empty());
  CHECK_THAT(refusal(many + "b:1"), contains("line 1025: there are more than 1024 aggregators"));
}

TEST_CASE("the settings of aggregation", "[aggregation][settings]") {
  using namespace std::chrono_literals;
  CHECK_FALSE(options_with({}).is_on());
  const Options options = options_with({{"FI_SHARP_AGGREGATORS", "a:1,b:2"},
                                        {"FI_SHARP_AGGREGATION", "Require"},
                                        {"FI_SHARP_SECRET_FILE", "/Not/Read/Yet"},
                                        {"FI_SHARP_AGGREGATOR_TIMEOUT", "500ms"}});
  CHECK(options.aggregators == std::vector<Address>{{"a", 1}, {"b", 2}});
  CHECK(options.mode == Mode::require);
  CHECK(options.secret_file == "/Not/Read/Yet");
  CHECK(options.timeout == 500ms);
  CHECK(options_with({{"FI_SHARP_AGGREGATORS", "a:1"}, {"FI_SHARP_AGGREGATION", "auto"}}).is_on());
  CHECK(options_with({{"FI_SHARP_AGGREGATORS", "/gone"}, {"FI_SHARP_AGGREGATION", "off"}}).mode ==
        Mode::off);

  const auto refusal = [](const char* variable, const char* value) {
    return failure_of([&] { options_with({{variable, value}}); });
  };
  CHECK_THAT(refusal("FI_SHARP_AGGREGATION", "require"), contains("names no aggregator"));
  CHECK_THAT(refusal("FI_SHARP_AGGREGATION", "on"), contains("auto, require or off"));
  CHECK_THAT(refusal("FI_SHARP_AGGREGATORS", "a:1,b"),
             contains("FI_SHARP_AGGREGATORS") && contains("\"b\" has no port"));
  CHECK_THAT(refusal("FI_SHARP_AGGREGATOR_TIMEOUT", "0"), contains("100ms to 24h"));
  CHECK_THAT(refusal("FI_SHARP_ALGO", "best"), contains("aggregated-ring"));
}

}  // namespace
}  // namespace sharp::aggregation::loopback
