#include <fmt/core.h>

#include <cerrno>
#include <cstdio>
#include <exception>
#include <string>
#include <string_view>
#include <variant>

#include "aggregation/dialer.hpp"
#include "aggregation/secret.hpp"
#include "engine/settings.hpp"
#include "tools/aggregator/log.hpp"
#include "tools/aggregator/options.hpp"
#include "tools/aggregator/report.hpp"
#include "tools/aggregator/server.hpp"

namespace sharp::aggregator {
namespace {

void print_status(const StatusOptions& options, const aggregation::Secret& secret,
                  Duration timeout) {
  std::string text;
  try {
    text = render_report(aggregation::ask_status(options.address, secret, timeout), options.json);
  } catch (const Error& failure) {
    throw Error(failure.status(), "the aggregator at {} {}", options.address.text(),
                failure.what());
  }
  if (std::fputs(text.c_str(), stdout) < 0 || std::fflush(stdout) != 0) {
    throw system_error("cannot write the output", errno);
  }
}

// A job's list may be in the environment, and may name a file that this daemon is about to write.
class DaemonPlatform final : public Log {
 public:
  Environment environment(std::string_view prefix) override {
    Environment variables = Log::environment(prefix);
    variables.erase("FI_SHARP_AGGREGATORS");
    variables.erase("FI_SHARP_AGGREGATION");
    return variables;
  }
};

int run(int argc, char** argv) {
  auto command = parse_options(argc, argv);
  if (const auto* exit = std::get_if<Exit>(&command)) return exit->code;

  DaemonPlatform platform;
  const Settings settings = read_settings(platform);
  const auto secret = aggregation::Secret::read(settings.aggregation.secret_file);
  if (const auto* status = std::get_if<StatusOptions>(&command)) {
    print_status(*status, secret, settings.aggregation.timeout);
    return 0;
  }
  auto& options = std::get<ServeOptions>(command);
  if (!options.megabits && settings.link.host_megabits > 0) {
    options.megabits = settings.link.host_megabits;
  }
  verbs::Options verbs = settings.verbs;
  verbs.recovery_time = settings.aggregation.timeout;
  serve(options, secret, settings.trace, verbs, platform);
  return 0;
}

}  // namespace
}  // namespace sharp::aggregator

int main(int argc, char** argv) {
  try {
    return sharp::aggregator::run(argc, argv);
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "sharp-aggregator: %s\n", error.what()));
    return 1;
  }
}
