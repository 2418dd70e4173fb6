#include "tools/bench/doctor/survey.hpp"

#include <fmt/core.h>
#include <rdma/fabric.h>

#include <algorithm>
#include <cstdint>
#include <exception>
#include <iterator>
#include <span>
#include <string_view>
#include <utility>

#include "base/bytes.hpp"
#include "base/parse.hpp"
#include "tools/bench/doctor/cross_memory.hpp"
#include "tools/bench/doctor/warnings.hpp"
#include "tools/bench/report.hpp"

namespace sharp::bench::doctor {
namespace {

struct SilentPlatform final : Platform {
  void warn(std::string_view /*text*/) override {}
  void inform(std::string_view /*text*/) override {}
};

// The provider defines its settings when libfabric loads it.
std::vector<std::string> known_settings() {
  fi_param* list = nullptr;
  int count = 0;
  client::check(fi_getparams(&list, &count), "fi_getparams");
  std::vector<std::string> names;
  for (const fi_param& parameter : std::span(list, static_cast<std::size_t>(count))) {
    if (std::string_view(parameter.name).starts_with("FI_SHARP_")) {
      names.emplace_back(parameter.name);
    }
  }
  fi_freeparams(list);
  return names;
}

// Moves the warnings that have this text in them to the problems. Returns whether there were any.
bool escalate(Host& host, std::string_view text) {
  const auto has_text = [&](const std::string& warning) {
    return warning.find(text) != std::string::npos;
  };
  std::ranges::copy_if(host.warnings, std::back_inserter(host.problems), has_text);
  return std::erase_if(host.warnings, has_text) > 0;
}

bool is_usable(const Rail& rail, const Probe::Terms& terms) try {
  return !Probe(terms, settings_for(rail)).why_off("verbs");
} catch (const std::exception&) {
  return false;
}

void examine_endpoint(Host& host, const Probe::Terms& terms) {
  const Probe probe(terms);
  host.findings = probe.findings();
  host.is_open = true;
  host.warnings = take_warnings();
  // sharp warns of a lane that is off only if the host has what the lane needs.
  for (const char* lane : {"shm", "verbs", "ucx"}) {
    if (const auto why = probe.why_off(lane)) escalate(host, *why);
  }
  for (const Finding& finding : host.findings) {
    if (finding.topic == "secret file" && finding.value == "unusable") {
      host.problems.push_back("no aggregator can be used: " + finding.why);
    }
  }
  host.rails.push_back({"peer"});
  if (!probe.why_off("ucx")) host.rails.push_back({"ucx"});
}

void add_ports(Host& host, const Probe::Terms& terms) {
  for (const std::string& port : ports_in(host.findings, "port")) {
    host.rails.push_back({"verbs", port});
  }
  if (host.settings.contains("FI_SHARP_VERBS_PORTS")) return;
  for (const std::string& port : ports_in(host.findings, "unused port")) {
    // Jobs that place their ranks otherwise do use a port that is left to other ranks.
    const bool is_left = std::ranges::any_of(host.findings, [&](const Finding& finding) {
      return finding.value == port && finding.why.starts_with("it is left to");
    });
    const Rail rail{"verbs", port, is_left};
    if (is_usable(rail, terms)) host.rails.push_back(rail);
  }
  take_warnings();  // The findings have said why a port is not usable.
}

// Lanes that are off describe nothing, and these topics are shown all the same.
void add_missing_topics(Host& host) {
  const auto add = [&](Finding finding) {
    if (std::ranges::count(host.findings, finding.topic, &Finding::topic) == 0) {
      host.findings.push_back(std::move(finding));
    }
  };
  if (host.is_open) {
    add({"single copy", "no", "the shm lane is off"});
    add({"registration cache", "off",
         "the verbs lane is off; the inner provider may keep its own"});
  }
  const std::size_t limit = resource_limit(RLIMIT_MEMLOCK);
  const bool is_round = limit % MiB == 0;
  const std::string size =
      fmt::format("{} {}iB", limit / (is_round ? MiB : KiB), is_round ? 'M' : 'K');
  add({"memlock limit", limit == SIZE_MAX ? "unlimited" : size,
       "ulimit -l, which bounds the memory that RDMA can use"});
}

}  // namespace

HostIdentity identify_host() {
  const std::string given(trim(read_environment("FI_SHARP_HOST_ID")["FI_SHARP_HOST_ID"]));
  if (!given.empty()) return {given, given};
  SilentPlatform platform;
  return {platform.host_identity(), platform.host_name()};
}

void survey(Host& host, const Probe::Terms& terms) {
  // Before any device is open, since not all drivers allow a fork afterwards.
  const Finding cross_memory = try_cross_memory_attach();

  const std::vector<std::string> known = known_settings();
  host.settings = read_environment("FI_SHARP_");
  std::erase_if(host.settings, [&](const auto& setting) {
    return trim(setting.second).empty() || std::ranges::count(known, setting.first) == 0;
  });

  try {
    examine_endpoint(host, terms);
    add_ports(host, terms);
  } catch (const std::exception& error) {
    host.warnings = take_warnings();
    if (known.empty()) {
      host.problems.emplace_back(
          "libfabric has not loaded sharp: set FI_PROVIDER_PATH to the folder of libsharp-fi.so, "
          "or FI_LOG_LEVEL=warn to see why it does not load");
    } else if (!escalate(host, "is not valid")) {
      host.problems.push_back(fmt::format("no endpoint can be opened: {}", error.what()));
    }
  }
  host.findings.insert(host.findings.begin(), {"libfabric", libfabric_version(), ""});
  add_missing_topics(host);
  const auto single_copy = std::ranges::find(host.findings, "single copy", &Finding::topic);
  host.findings.insert(single_copy + (single_copy != host.findings.end() ? 1 : 0), cross_memory);
}

void survey_ports(Host& host, const Probe::Terms& terms) try {
  for (const std::string& port : ports_in(Probe(terms).findings(), "port")) {
    host.rails.push_back({"verbs", port});
  }
} catch (const std::exception& error) {
  host.problems.push_back(fmt::format("rank {} {}", host.rank, explain_failure_to_open(error)));
}

void add_rank(Host& host, const Host& later) {
  if (!host.is_open) return;  // The first rank has said why.
  host.problems.insert(host.problems.end(), later.problems.begin(), later.problems.end());
  for (const Rail& rail : later.rails) {
    auto known = std::ranges::find(host.rails, rail.port, &Rail::port);
    if (known != host.rails.end() && known->is_used) continue;
    (known != host.rails.end() ? *known : host.rails.emplace_back()) = rail;
    host.findings.push_back({"port", rail.port, "another rank of the host takes it"});
  }
}

}  // namespace sharp::bench::doctor
