#include "tools/aggregator/options.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <map>
#include <string_view>

#include "aggregation/address_list.hpp"
#include "base/bytes.hpp"
#include "base/parse.hpp"

namespace sharp::aggregator {
namespace {

std::size_t default_memory() {
  const auto installed =
      static_cast<std::size_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
  return std::min(installed / 4, 4096 * MiB);
}

std::size_t default_threads() {
  constexpr int kMost = 16;
  cpu_set_t cores;
  // It fails on a host with more cores than the set holds.
  const int count = ::sched_getaffinity(0, sizeof cores, &cores) == 0 ? CPU_COUNT(&cores) : kMost;
  return static_cast<std::size_t>(std::min(count, kMost));
}

std::optional<std::size_t> parse_count(std::string_view text) {
  std::size_t count = 0;
  return parse_number<std::size_t>(text, 0, SIZE_MAX, count) ? std::optional(count) : std::nullopt;
}

std::optional<std::uint64_t> parse_megabits(std::string_view text) {
  const auto bits = parse_rate(text);
  return bits ? std::optional(*bits / 1'000'000) : std::nullopt;
}

// As they are typed, and shown in the help.
struct Bounds {
  const char* type;
  const char* least;
  const char* most;
};

template <class Value, class Into>
void add_bounded(CLI::App& app, const char* name, Into& into,
                 std::optional<Value> (*parse)(std::string_view), Bounds bounds,
                 const std::string& meaning) {
  const std::string range = fmt::format("from {} to {}", bounds.least, bounds.most);
  const auto read = [=, &into](const CLI::results_t& texts) {
    const std::string& text = texts.front();
    const std::optional<Value> value = parse(text);
    if (!value || value < parse(bounds.least) || value > parse(bounds.most)) {
      throw CLI::ValidationError(name, fmt::format("it must be {}, and not '{}'", range, text));
    }
    into = static_cast<Into>(*value);
    return true;
  };
  app.add_option(name, CLI::callback_t(read), fmt::format("{} ({})", meaning, range))
      ->type_name(bounds.type);
}

CLI::Option* add_address(CLI::App& app, const char* name, aggregation::Address& into,
                         bool allows_port_zero, const char* meaning) {
  const auto read = [=, &into](const CLI::results_t& texts) {
    try {
      into = aggregation::parse_address(texts.front(), allows_port_zero);
      return true;
    } catch (const Error& failure) {
      throw CLI::ValidationError(name, failure.what());
    }
  };
  return app.add_option(name, CLI::callback_t(read), meaning)->type_name("ADDRESS:PORT");
}

void add_limits(CLI::App& app, Limits& limits) {
  add_bounded(app, "--memory", limits.memory, parse_size, {"SIZE", "1MiB", "1024GiB"},
              "For all sessions; by default a quarter of the host's, up to 4 GiB");
  add_bounded(app, "--max-sessions", limits.sessions, parse_count, {"N", "1", "65536"},
              fmt::format("By default {}", limits.sessions));
  add_bounded(app, "--max-connections", limits.connections, parse_count, {"N", "2", "1048576"},
              fmt::format("Of all sessions; by default {}", limits.connections));
  add_bounded(app, "--max-handshakes", limits.handshakes, parse_count, {"N", "1", "65536"},
              fmt::format("Connections that have yet to prove the secret; by default {}",
                          limits.handshakes));
  add_bounded(app, "--handshake-time", limits.handshake_time, parse_duration,
              {"TIME", "10ms", "1h"}, "How long each of those may take; by default 10s");
}

}  // namespace

std::variant<Exit, ServeOptions, StatusOptions> parse_options(int argc, char** argv) {
  CLI::App app("Reduces for the jobs that name it in FI_SHARP_AGGREGATORS.", "sharp-aggregator");
  app.footer("Both commands read a secret from the file that FI_SHARP_SECRET_FILE names.");
  app.set_version_flag(
      "--version", fmt::format("sharp-aggregator {}.{}", SHARP_VERSION_MAJOR, SHARP_VERSION_MINOR));

  ServeOptions serve;
  serve.threads = default_threads();
  serve.limits.memory = default_memory();
  std::uint32_t megabits = 0;
  std::string transport = "auto";
  const std::map<std::string, Transport> transports{
      {"auto", Transport::automatic}, {"tcp", Transport::tcp}, {"verbs", Transport::verbs}};
  CLI::Option* listen =
      add_address(app, "--listen", serve.listen, true,
                  "An IP address, a host name or an interface. Port 0 takes a free one");
  app.add_option("--list", serve.list_file, "Append the address to this file")->type_name("FILE");
  add_bounded(app, "--threads", serve.threads, parse_count, {"N", "1", "256"},
              "By default one for each core, up to 16");
  add_bounded(app, "--bandwidth", megabits, parse_megabits, {"RATE", "1Mb/s", "100000Gb/s"},
              "What hosts are told of the link; by default its speed");
  app.add_option("--transport", transport, "For payloads; by default auto")
      ->check(CLI::IsMember({"auto", "tcp", "verbs"}));
  add_bounded(app, "--drain-time", serve.drain_time, parse_duration, {"TIME", "0s", "24h"},
              "How long running calls get after SIGTERM; by default 30s");
  add_limits(app, serve.limits);

  StatusOptions status;
  CLI::App* status_command =
      app.add_subcommand("status", "Show an aggregator's jobs, and whom they wait for");
  add_address(*status_command, "address", status.address, false, "Where it listens")->required();
  status_command->add_flag("--json", status.json, "Write JSON");
  status_command->excludes(listen);

  try {
    app.parse(argc, argv);
    if (status_command->parsed()) return status;
    if (listen->count() == 0) throw CLI::RequiredError("--listen ADDRESS:PORT");
  } catch (const CLI::ParseError& error) {
    return Exit{app.exit(error) == 0 ? 0 : 2};
  }
  serve.transport = transports.at(transport);
  if (megabits > 0) serve.megabits = megabits;
  return serve;
}

}  // namespace sharp::aggregator
