#include "model.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cctype>
#include <fstream>
#include <map>
#include <sstream>
#include <utility>

namespace sharp::test {
namespace {

using Names = std::set<std::string>;

std::string variable(const char* name) {
  const char* value = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return value != nullptr ? value : "";
}

std::vector<std::string> tokens_of(const std::string& text, char separator) {
  std::vector<std::string> tokens;
  std::istringstream stream(text);
  for (std::string token; std::getline(stream, token, separator);) {
    if (!token.empty()) tokens.push_back(token);
  }
  return tokens;
}

// graph/tuning.cc: [COLLECTIVE:][^]ALGORITHM,...;COLLECTIVE:[^]ALGORITHM,...
Names find_enabled(const std::string& collective, const std::map<std::string, Names>& collectives) {
  const Names all{"tree", "ring", "collnetdirect", "collnetchain", "nvls", "nvlstree", "pat"};
  std::string setting = variable("NCCL_ALGO");
  for (char& letter : setting) letter = static_cast<char>(std::tolower(letter));
  Names enabled = all;
  bool is_first = true;
  for (const std::string& entry : tokens_of(setting, ';')) {
    const std::vector<std::string> parts = tokens_of(entry, ':');
    const bool is_for_all = parts.size() == 1;
    expect(is_for_all ? is_first : collectives.contains(parts.front()), "NCCL refuses " + entry);
    is_first = false;
    const bool excludes = parts.back().starts_with('^');
    Names chosen = excludes ? all : Names();
    for (const std::string& name : tokens_of(parts.back().substr(excludes ? 1 : 0), ',')) {
      expect(all.contains(name), "NCCL refuses " + name);
      chosen.insert(name);
      if (excludes) chosen.erase(name);
    }
    if (is_for_all || parts.front() == collective) enabled = chosen;
  }
  return enabled;
}

}  // namespace

void apply_documented_settings() {
  std::ifstream manual(SHARP_SOURCE "/docs/nccl.md");
  for (std::string line; std::getline(manual, line);) {
    if (!line.starts_with("export NCCL_")) continue;
    for (const std::string& word : tokens_of(line.substr(0, line.find('#')), ' ')) {
      const std::size_t equals = word.find('=');
      if (word != "export") set_variable(word.substr(0, equals), word.substr(equals + 1));
    }
  }
}

// graph/tuning.cc says which exist, and enqueue.cc fails if none is left.
std::set<std::string> find_algorithms(const std::string& collective, bool is_collnet_usable) {
  const std::map<std::string, Names> existing{{"allreduce", {"tree", "ring", "collnetchain"}},
                                              {"allgather", {"ring"}},
                                              {"reducescatter", {"ring"}},
                                              {"broadcast", {"ring"}},
                                              {"reduce", {"ring"}}};
  Names left = find_enabled(collective, existing);
  if (!is_collnet_usable || variable("NCCL_COLLNET_ENABLE") != "1") left.erase("collnetchain");
  std::erase_if(left, [&](const auto& name) { return !existing.at(collective).contains(name); });
  expect(!left.empty(), "no algorithm is available for " + collective);
  return left;
}

Nccl::Nccl(const NcclRelease& release, std::set<std::string> ib_devices)
    : release_(release),
      ib_devices_(std::move(ib_devices)),
      plugin_name_(variable("NCCL_NET_PLUGIN")),
      references_(release.default_references) {
  const std::string references = variable("NCCL_NET_PLUGIN_REF_COUNT");
  if (!references.empty()) references_ = std::stoi(references);
}

// plugin/net.cc: the first network that starts is taken, with the CollNet of the same library.
Nccl::Communicator::Communicator(Nccl& nccl, NcclJob& job, std::size_t rank) : nccl_(&nccl) {
  try {
    expect(nccl.plugin_name_ == "sharp", "NCCL does not look for the plugin");
    plugin_ = std::make_unique<Plugin>(nccl.release_.interface_version);
    ++nccl.references_;
  } catch (const std::runtime_error&) {
    if (variable("NCCL_NET") == "sharp") throw;
  }

  // init.cc
  const NcclHandle count{static_cast<char>(plugin_ ? plugin_->devices.size() : 0)};
  const std::vector<NcclHandle> counts = job.exchange(rank, count);
  expect(!nccl.release_.compares_device_counts ||
             std::cmp_equal(std::ranges::count(counts, count), counts.size()),
         "the ranks have different numbers of CollNet devices");
}

// plugin/net.cc
Nccl::Communicator::~Communicator() {
  if (!plugin_) return;
  plugin_->finalize();
  ::dlclose(plugin_->library);
  if (--nccl_->references_ == 0 && nccl_->release_.forgets_plugin) nccl_->plugin_name_.clear();
}

// graph/xml.cc finds a device by its name, and graph/topo.cc keeps the first value of its flag.
int Nccl::Communicator::pointer_kind(std::size_t device) const {
  constexpr int kCudaPointer = 2;
  const bool is_merged =
      nccl_->release_.merges_ib_devices && nccl_->ib_devices_.contains(plugin_->devices.at(device));
  return is_merged ? kCudaPointer : nccl::kHostPointer;
}

}  // namespace sharp::test
