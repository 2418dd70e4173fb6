#include "options.hpp"

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <cstdlib>
#include <string_view>

#include "base/collective.hpp"
#include "workload.hpp"

namespace sharp::bench {
namespace {

constexpr int kUsageError = 2;
// libfabric's built-in allreduce is wrong, or hangs, beyond one eager message.
constexpr std::size_t kBuiltInLimit = std::size_t{16} * 1024;

// mpirun comes before Slurm, whose variables it inherits when it runs inside an allocation.
constexpr std::array kLaunchers{std::pair("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
                                std::pair("PMI_RANK", "PMI_SIZE"),
                                std::pair("SLURM_PROCID", "SLURM_NTASKS")};

bool read_variable(const char* name, std::size_t& value) {
  const char* text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  if (text == nullptr) return false;
  if (!CLI::detail::lexical_cast(text, value)) throw CLI::ValidationError(name, "is not a number");
  return true;
}

void resolve_rank(Options& options, bool has_rank, bool has_size) {
  for (const auto& [rank_name, size_name] : kLaunchers) {
    std::size_t rank = 0;
    std::size_t size = 0;
    if (!read_variable(rank_name, rank) || !read_variable(size_name, size)) continue;
    if (options.rendezvous.empty()) {
      if (size == 1 || has_size) return;
      throw CLI::ValidationError(
          fmt::format("{} is set: give --rendezvous HOST:PORT to run as one of that job's ranks, "
                      "or -n to start ranks here",
                      rank_name));
    }
    if (!has_rank) options.rank = rank;
    if (!has_size) options.ranks = size;
    has_rank = has_size = true;
    break;
  }
  if (options.rendezvous.empty()) return;
  if (!has_rank || !has_size) {
    throw CLI::ValidationError(
        "--rendezvous needs --rank and -n, unless mpirun or srun starts the program");
  }
  if (options.rank >= options.ranks) {
    throw CLI::ValidationError("--rank", fmt::format("must be less than {}", options.ranks));
  }
}

std::vector<std::string> operation_names() {
  std::vector<std::string> names(kCollectiveNames.begin(),
                                 kCollectiveNames.begin() + kFabricCollectives);
  names.insert(names.end(), {"doctor", "pingpong", "resources", "startup", "tune"});
  return names;
}

void check_combination(Options& options, bool has_type_or_op) {
  if (options.overlaps && options.collective == "barrier") {
    throw CLI::ValidationError("--overlap", "is for allreduce only");
  }
  if (options.collective == "allreduce" || options.collective == "barrier") return;
  if (has_type_or_op || options.registers || options.overlaps) {
    throw CLI::ValidationError("--type, --op, --register and --overlap are for allreduce only");
  }
  if ((options.collective == "tune" || options.collective == "resources" ||
       options.collective == "startup") &&
      !options.against.empty()) {
    throw CLI::ValidationError("--against", "is not for tune, resources or startup");
  }
  if (options.is_ping_pong() && options.ranks != 2) {
    throw CLI::ValidationError("pingpong takes 2 ranks");
  }
  options.type = "uint32";
}

// By default the doctor examines this host, from wherever its caller may run.
void resolve_doctor(Options& options, const CLI::App& app) {
  constexpr std::array<std::string_view, 7> kTaken{
      "collective", "--ranks", "--json", "--rendezvous", "--rank", "--no-bind", "--timeout"};
  for (const CLI::Option* option : app.parse_order()) {
    if (std::ranges::count(kTaken, option->get_name()) == 0) {
      throw CLI::ValidationError(option->get_name(), "is not for doctor");
    }
  }
  if (app.count("--timeout") == 0) options.timeout = 10;
  if (options.rendezvous.empty() && app.count("--ranks") == 0) {
    options.ranks = 1;
    options.bind = false;
  }
}

void resolve_sizes(Options& options, std::size_t min, std::size_t max) {
  if (options.collective == "barrier") {
    options.sizes = {0};
    return;
  }
  if (options.collective == "resources" && options.sizes.empty()) {
    options.sizes = {8, 1 << 20, 4 << 20, 16 << 20};
  }
  if (options.collective == "startup" && options.sizes.empty()) options.sizes = {8, 64 << 10};
  const std::size_t element = element_size(options.type);
  if (options.sizes.empty()) {
    const std::size_t step = options.collective == "tune" ? 4 : 2;
    for (std::size_t size = std::max(min, element); size <= max && size != 0; size *= step) {
      options.sizes.push_back(size);
    }
    if (options.sizes.empty()) {
      throw CLI::ValidationError("--max-size", "is less than --min-size or one element");
    }
  }
  for (const std::size_t size : options.sizes) {
    if (size % element != 0) {
      throw CLI::ValidationError(
          fmt::format("{} bytes is not a whole number of {} elements", size, options.type));
    }
  }
}

}  // namespace

fi_collective_op Options::operation() const {
  return static_cast<fi_collective_op>(find_collective(collective).value());
}

std::size_t Options::sections(fi_collective_op which) const {
  const Sections at_root =
      sections_of(static_cast<Collective>(which), static_cast<Rank>(ranks), true);
  return std::max(at_root.input, at_root.output);
}

tools::Exercise Options::make_exercise(fi_collective_op which, std::size_t count) const {
  using enum tools::Exercise::Placement;
  return {{which, ranks, count, 0, in_place ? same_pointer : apart}, rank};
}

client::RendezvousOptions Options::rendezvous_options() const {
  const std::string shared = fmt::format(
      "{} -n {} --sizes {} --type {} --op {} --batches {} --iterations {} --against '{}' "
      "--against-max-size {}{}",
      collective, ranks, fmt::join(sizes, ","), type, op, batches, iterations, against,
      against_max_size, overlaps ? " --overlap" : "");
  return {rendezvous, rank, ranks, timeout, shared};
}

std::variant<Options, int> parse_options(int argc, const char* const* argv) {
  Options o;
  std::size_t min_size = 4;
  std::size_t max_size = std::size_t{16} << 20;
  const CLI::AsSizeValue as_size(false);
  const CLI::Range count(std::size_t{1}, std::size_t{1} << 20);
  const CLI::Range sane_size(std::size_t{0}, std::size_t{1} << 40, "");

  CLI::App app("Times a collective and checks every result.", "sharp-bench");
  app.footer(
      "`sharp-bench doctor` prints what sharp would use on this host, and why. On several hosts\n"
      "it also tries each rail between them, and measures it.");
  app.set_version_flag("--version", fmt::format("{}.{}", SHARP_VERSION_MAJOR, SHARP_VERSION_MINOR));
  app.add_option("collective", o.collective, "What to time, or doctor")
      ->required()
      ->check(CLI::IsMember(operation_names()))
      ->transform([](const std::string& typed) -> std::string {
        const std::optional<Collective> named = find_collective(typed);
        return named ? std::string(name(*named)) : typed;
      });
  const auto* ranks =
      app.add_option("-n,--ranks", o.ranks, "Number of ranks")->check(count)->capture_default_str();
  const auto add_size = [&](const char* flag, auto& into, const char* help) {
    return app.add_option(flag, into, help)->transform(as_size)->check(sane_size);
  };
  auto* sizes = add_size("-s,--sizes", o.sizes, "Sizes to time, such as 8,4k,1m")->delimiter(',');
  add_size("--min-size", min_size, "First size of a doubling sweep")
      ->excludes(sizes)
      ->capture_default_str();
  add_size("--max-size", max_size, "Its last size")->excludes(sizes)->capture_default_str();
  app.add_option("--type", o.type, "Element type")
      ->check(CLI::IsMember(type_names()))
      ->capture_default_str();
  app.add_option("--op", o.op, "Reduction")
      ->check(CLI::IsMember({"sum", "min", "max"}))
      ->capture_default_str();
  app.add_flag("--in-place", o.in_place,
               "Use one buffer for input and result (no effect on barrier or pingpong)");
  app.add_flag("--register", o.registers, "Register the buffers with fi_mr_reg");
  app.add_flag(
      "--overlap", o.overlaps,
      "Use a progress thread, and measure how much of a call it hides, and its cost when idle");
  app.add_option("--batches", o.batches, "Batches for each size; the median is reported")
      ->check(count)
      ->capture_default_str();
  app.add_option("-i,--iterations", o.iterations, "Calls in a batch (default: about 20 ms of them)")
      ->check(count);
  auto* against =
      app.add_option("--against", o.against, "Time this provider too, in alternating batches");
  const auto* against_max =
      app.add_option("--against-max-size", o.against_max_size,
                     "Its largest size (default: 16k for ofi_rxm, otherwise any)")
          ->transform(as_size)
          ->needs(against);
  app.add_option("--against-set", o.against_settings,
                 "A variable for it alone, so that --against sharp compares two settings")
      ->type_name("NAME=VALUE")
      ->allow_extra_args(false)
      ->check([](const std::string& text) {
        return text.find('=', 1) == std::string::npos ? "it must be NAME=VALUE" : "";
      })
      ->needs(against);
  app.add_flag("--json", o.json, "Print JSON instead of a table");
  auto* rendezvous = app.add_option("--rendezvous", o.rendezvous,
                                    "Run as one rank of a job that meets at rank 0's HOST:PORT");
  const auto* rank =
      app.add_option("--rank", o.rank, "This process's rank (default: from mpirun or Slurm)")
          ->needs(rendezvous);
  app.add_flag("!--no-bind", o.bind, "Do not pin the ranks that are started here to cores");
  app.add_option("--timeout", o.timeout,
                 "Seconds to wait for a rank or a call (doctor: 10 for a rail)")
      ->check(CLI::Range(0.001, 1e6))
      ->capture_default_str();

  try {
    app.parse(argc, argv);
    resolve_rank(o, rank->count() > 0, ranks->count() > 0);
    if (o.is_doctor()) {
      resolve_doctor(o, app);
    } else {
      check_combination(o, app.count("--type") + app.count("--op") > 0);
      resolve_sizes(o, min_size, max_size);
    }
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : kUsageError;
  }
  if (against_max->count() == 0 && o.against.find("rxm") != std::string::npos) {
    o.against_max_size = kBuiltInLimit;
  }
  return o;
}

}  // namespace sharp::bench
