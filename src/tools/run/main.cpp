// sharp-run: starts one rank of an MPI program with the interposer that fits it.

#include <dlfcn.h>
#include <fmt/core.h>
#include <getopt.h>
#include <sys/auxv.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>
#include <system_error>

#include "base/launcher.hpp"
#include "base/parse.hpp"
#include "client/find_provider.hpp"
#include "tools/run/needed.hpp"
#include "tools/run/watcher.hpp"

// It has one thread.
// NOLINTBEGIN(concurrency-mt-unsafe)
namespace sharp::tools {
namespace {

constexpr std::string_view kUsage = R"(Usage: mpirun ... sharp-run [OPTIONS] PROGRAM [ARGUMENTS]

Runs an MPI program with its collectives on sharp.

  --report     at the end, print how many calls were taken, and why the rest were not
  --trace DIR  record the job in DIR, for sharp-trace
  --strict     fail if the provider cannot start, instead of using MPI's own collectives
  --abi ABI    openmpi, mpich or standard, if neither the program nor its launcher shows which
  --version    print the release
  --help       print this
)";

// An error, with the exit status that a shell would give for it.
struct ExitError : std::runtime_error {
  ExitError(int code, const std::string& text) : std::runtime_error(text), status(code) {}

  int status;
};

constexpr int kBadUsage = 2;
constexpr int kCannotRun = 126;
constexpr int kNotFound = 127;

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::string find_program(const std::string& name) {
  if (name.find('/') != std::string::npos) return name;
  // Launchers look in the working folder too.
  std::istringstream folders(variable("PATH") + ":.");
  for (std::string folder; std::getline(folders, folder, ':');) {
    const std::string path = (folder.empty() ? "." : folder) + "/" + name;
    if (::access(path.c_str(), X_OK) == 0 && !std::filesystem::is_directory(path)) return path;
  }
  throw ExitError(kNotFound, fmt::format("{}: no such program on the PATH", name));
}

// Returns what ldd would print, or just the MPI library. None of the program's code runs for that.
std::string list_libraries(const std::string& program) {
  for (const std::string& name : find_needed_libraries(program)) {  // Most link MPI themselves.
    const bool is_vendors = name.ends_with(".so.40") || name.ends_with(".so.12");
    if (name.starts_with("libmpi_abi.so") || (name.starts_with("libmpi") && is_vendors)) {
      return name;
    }
  }
  Dl_info linker{};
  std::array<int, 2> ends{};
  if (::dladdr(reinterpret_cast<void*>(::getauxval(AT_BASE)), &linker) == 0 ||
      ::pipe(ends.data()) != 0) {
    return {};
  }
  const pid_t child = ::fork();
  if (child == 0) {
    ::dup2(ends[1], STDOUT_FILENO);
    ::dup2(ends[1], STDERR_FILENO);
    ::setenv("LD_TRACE_LOADED_OBJECTS", "1", 1);
    ::execl(linker.dli_fname, linker.dli_fname, program.c_str(), nullptr);
    ::_exit(kCannotRun);
  }
  ::close(ends[1]);
  std::string list;
  std::array<char, 4096> part{};
  for (ssize_t size = 0; (size = ::read(ends[0], part.data(), part.size())) > 0;) {
    list.append(part.data(), static_cast<std::size_t>(size));
  }
  ::close(ends[0]);
  if (child > 0) ::waitpid(child, nullptr, 0);
  return list;
}

std::string detect_abi(const std::string& program) {
  // Each vendor has its own name, such as libmpich or libmpi_cray, but keeps the ABI's number.
  std::istringstream words(list_libraries(program));
  bool has_other_mpi = false;
  std::string vendor_abi;
  for (std::string word; words >> word;) {
    // The library of MPI 5's standard ABI may itself link its vendor's, wherever that is listed.
    if (word.starts_with("libmpi_abi.so")) return "standard";
    if (!word.starts_with("libmpi") || !vendor_abi.empty()) continue;
    if (word.ends_with(".so.40")) vendor_abi = "openmpi";
    if (word.ends_with(".so.12")) vendor_abi = "mpich";
    has_other_mpi = true;
  }
  if (!vendor_abi.empty()) return vendor_abi;
  // A script, or an interpreter that loads MPI later.
  if (!variable("OMPI_COMM_WORLD_RANK").empty()) return "openmpi";
  // An interposer that does not fit says so itself, and passes the calls on.
  if (!variable("MPI_LOCALRANKID").empty() || has_other_mpi) return "mpich";
  throw ExitError(kBadUsage,
                  fmt::format("{} does not link Open MPI or MPICH, and the launcher of neither has "
                              "started it; give --abi openmpi, mpich or standard",
                              program));
}

void prepend(const char* name, const std::string& item) {
  const std::string others = variable(name);
  ::setenv(name, (others.empty() ? item : item + ":" + others).c_str(), 1);
}

void preload(const std::string& abi) {
  const std::string file = fmt::format("libsharp-mpi-{}.so", abi);
  const std::string path = client::find_beside(file, {SHARP_LIB_FROM_BIN, "../mpi"});
  if (path.empty()) {
    const std::string option =
        abi == "standard" ? "mpi_abi_include=FOLDER_OF_MPI_ABI_H" : abi + "=enabled";
    throw ExitError(kCannotRun,
                    fmt::format("{} is not installed; build sharp with -D{}", file, option));
  }
  if (path.find_first_of(" :") != std::string::npos) {
    throw ExitError(kCannotRun,
                    fmt::format("LD_PRELOAD cannot take the space or colon in {}", path));
  }
  // First, so that it sees MPI_Init. It passes calls on to the PMPI tools that follow it.
  prepend("LD_PRELOAD", path);
  // ASan refuses to start unless it is first, although the interposer hides nothing of ASan's.
  prepend("ASAN_OPTIONS", "verify_asan_link_order=0");
}

// One rank is enough, since the others warn of any single rank that lacks the interposer.
bool wants_watcher() {
  bool is_on = false;
  const Launch launch = find_launch(read_environment(""));
  return (launch.size == 0 || launch.rank == 0) &&
         ((parse_boolean(variable("SHARP_MPI_REPORT"), is_on) && is_on) ||
          (parse_boolean(variable("SHARP_MPI_STRICT"), is_on) && is_on));
}

int run(int argc, char** argv) {
  constexpr std::array<option, 7> kOptions{{{"report", no_argument, nullptr, 'r'},
                                            {"trace", required_argument, nullptr, 't'},
                                            {"strict", no_argument, nullptr, 's'},
                                            {"abi", required_argument, nullptr, 'a'},
                                            {"version", no_argument, nullptr, 'v'},
                                            {"help", no_argument, nullptr, 'h'},
                                            {}}};
  std::string abi;
  for (int flag = 0; (flag = ::getopt_long(argc, argv, "+h", kOptions.data(), nullptr)) >= 0;) {
    switch (flag) {
      case 'r': ::setenv("SHARP_MPI_REPORT", "1", 1); break;
      case 's': ::setenv("SHARP_MPI_STRICT", "1", 1); break;
      case 't':
        if (*optarg == '\0' || *optarg == '-') throw ExitError(kBadUsage, "--trace takes a folder");
        ::setenv("FI_SHARP_TRACE", std::filesystem::absolute(optarg).c_str(), 1);
        break;
      case 'a':
        abi = optarg;
        if (abi == "openmpi" || abi == "mpich" || abi == "standard") break;
        throw ExitError(kBadUsage,
                        "--abi takes openmpi, mpich for MPICH and Intel MPI, or standard for MPI "
                        "5's libmpi_abi");
      case 'v': fmt::print("sharp-run {}.{}\n", SHARP_VERSION_MAJOR, SHARP_VERSION_MINOR); return 0;
      case 'h': fmt::print("{}", kUsage); return 0;
      default: throw ExitError(kBadUsage, "--help lists the options");
    }
  }
  if (optind == argc) throw ExitError(kBadUsage, fmt::format("no program to run\n\n{}", kUsage));

  const std::string program = find_program(argv[optind]);
  if (::access(program.c_str(), X_OK) == 0) {
    preload(abi.empty() ? detect_abi(program) : abi);
    // This is for an MPI that sends its own traffic over sharp. The interposer does not need it.
    if (variable("FI_PROVIDER").find("sharp") != std::string::npos) client::add_provider_to_path();
    if (wants_watcher()) start_watcher(argv[optind]);
    ::execvp(program.c_str(), argv + optind);
  }
  const int error = errno;
  throw ExitError(error == ENOENT ? kNotFound : kCannotRun,
                  fmt::format("{}: {}", program, std::generic_category().message(error)));
}

}  // namespace
}  // namespace sharp::tools
// NOLINTEND(concurrency-mt-unsafe)

int main(int argc, char** argv) {
  try {
    return sharp::tools::run(argc, argv);
  } catch (const std::exception& error) {
    static_cast<void>(std::fprintf(stderr, "sharp-run: %s\n", error.what()));
    const auto* exit_error = dynamic_cast<const sharp::tools::ExitError*>(&error);
    return exit_error != nullptr ? exit_error->status : 1;
  }
}
