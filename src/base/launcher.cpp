#include "base/launcher.hpp"

#include <array>
#include <cerrno>
#include <string_view>

#include "base/digest.hpp"
#include "base/parse.hpp"
#include "base/socket_address.hpp"

namespace sharp {
namespace {

struct Variables {
  std::string_view rank;
  std::string_view size;
  std::array<std::string_view, 2> job;
  bool needs_job = false;  // Other programs set the first two as well.
};

// Each comes before those that may have started it, since it inherits their variables.
constexpr auto kLaunchers = std::to_array<Variables>({
    {"RANK", "WORLD_SIZE", {"TORCHELASTIC_RUN_ID", "MASTER_PORT"}, true},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", {"PMIX_NAMESPACE"}},
    {"PMI_RANK", "PMI_SIZE", {}},
    {"SLURM_PROCID", "SLURM_STEP_NUM_TASKS", {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
});

}  // namespace

Launch find_launch(const Environment& environment) {
  const auto value_of = [&](std::string_view name) {
    const auto entry = environment.find(name);
    return entry == environment.end() ? std::string_view() : entry->second;
  };

  for (const Variables& launcher : kLaunchers) {
    Launch launch;
    if (!parse_number<std::uint32_t>(value_of(launcher.size), 1, INT32_MAX, launch.size) ||
        !parse_number<std::uint32_t>(value_of(launcher.rank), 0, launch.size - 1, launch.rank)) {
      continue;
    }
    if (!value_of(launcher.job[0]).empty()) {
      launch.job = Digest().add(value_of(launcher.job[0])).add(value_of(launcher.job[1])).value();
    } else if (launcher.needs_job) {
      continue;
    }
    return launch;
  }
  return {};
}

bool claim_warning(const Launch& launch, std::string_view cause, Descriptor& claim) {
  if (launch.size < 2) return true;
  // A launcher that gives the job no name starts a host's ranks from one process.
  const std::uint64_t job = launch.job != 0 ? launch.job : static_cast<std::uint64_t>(::getppid());
  const SocketAddress name = SocketAddress::abstract(
      fmt::format("sharp/warned/{:016x}", Digest().add(job).add(cause).value()));
  claim = Descriptor(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  return !claim || ::bind(claim.get(), name.get(), name.size()) == 0 || errno != EADDRINUSE;
}

}  // namespace sharp
