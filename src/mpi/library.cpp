#include "mpi/library.hpp"

#include <dlfcn.h>
#include <fmt/core.h>
#include <link.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <new>
#include <string>
#include <vector>

namespace sharp::mpi {
namespace {

struct Abi {
  const char* name;
  const char* mark;    // A symbol that each of its libraries has, and no other.
  const char* advice;  // For a program that has it, and the interposer of the other.
};
constexpr Abi kOpenMpi{"openmpi", "ompi_mpi_comm_world", "preload libsharp-mpi-openmpi.so instead"};
constexpr Abi kMpich{"mpich", "MPIR_Dup_fn", "preload libsharp-mpi-mpich.so instead"};
#ifdef OPEN_MPI
constexpr Abi kOurs = kOpenMpi;
constexpr Abi kOther = kMpich;
#else
constexpr Abi kOurs = kMpich;
constexpr Abi kOther = kOpenMpi;
#endif

void* open_private_mpi() noexcept {
  std::vector<std::string> loaded;
  const auto note = [](dl_phdr_info* object, std::size_t /*size*/, void* names) {
    try {
      static_cast<std::vector<std::string>*>(names)->emplace_back(object->dlpi_name);
      return 0;
    } catch (const std::bad_alloc&) {
      return 1;  // Ends the list there.
    }
  };
  ::dl_iterate_phdr(note, &loaded);
  for (const std::string& name : loaded) {
    void* handle = ::dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (handle == nullptr) continue;
    if (::dlsym(handle, "PMPI_Init") != nullptr) return handle;
    ::dlclose(handle);
  }
  return nullptr;
}

}  // namespace

// The program comes first, since it may hold the copy of a variable that everybody uses.
void* find_symbol(const char* name) noexcept {
  if (void* symbol = ::dlsym(RTLD_DEFAULT, name)) return symbol;
  static void* const handle = open_private_mpi();
  return handle != nullptr ? ::dlsym(handle, name) : nullptr;
}

void* find_original(Kind kind, bool has_large_counts) {
  std::array<char, 32> name{};
  fmt::format_to_n(name.data(), name.size() - 1, "PMPI_{}{}", kKindNames[index(kind)],
                   has_large_counts ? "_c" : "");
  return find_symbol(name.data());
}

void say(std::string_view text) {
  static_cast<void>(
      std::fprintf(stderr, "sharp: %.*s\n", static_cast<int>(text.size()), text.data()));
}

bool check_library() noexcept {
  if (find_symbol(kOurs.mark) != nullptr) return true;
  static_cast<void>(std::fprintf(
      stderr, "sharp: libsharp-mpi-%s.so does not fit this program's MPI; %s\n", kOurs.name,
      find_symbol(kOther.mark) != nullptr
          ? kOther.advice
          : "sharp serves the ABIs of Open MPI 4 and 5, and of MPICH"));
  return false;
}

// A code of that class for which MPI_Error_string gives the text, or else the class itself.
int Library::make_code(int error_class, const std::string& text) const {
  constexpr int kMostCodes = 100;  // MPI never frees them, and has few.
  static std::atomic<int> codes = 0;
  int code = 0;
  std::array<char, MPI_MAX_ERROR_STRING> given{};
  int length = 0;
  // MPICH 4.0 takes the text, and gives another.
  const bool works = codes++ < kMostCodes && Add_error_code(error_class, &code) == MPI_SUCCESS &&
                     Add_error_string(code, text.c_str()) == MPI_SUCCESS &&
                     Error_string(code, given.data(), &length) == MPI_SUCCESS &&
                     std::string_view(given.data()).find(text) != std::string_view::npos;
  return works ? code : error_class;
}

bool Library::are_errors_fatal(MPI_Comm comm) const {
  MPI_Errhandler handler{};
  if (Comm_get_errhandler(comm, &handler) != MPI_SUCCESS) return false;
  const bool is_fatal = handler == MPI_ERRORS_ARE_FATAL;
  Errhandler_free(&handler);
  return is_fatal;
}

int Library::report(MPI_Comm comm, const Failure& failure) const {
  const std::string text = fmt::format("sharp: {}", failure.what());
  const int code = make_code(failure.error_class, text.substr(0, MPI_MAX_ERROR_STRING - 1));
  // Open MPI 4.1's mpirun often loses the message of a fatal handler.
  if (code == failure.error_class || text.size() >= MPI_MAX_ERROR_STRING ||
      are_errors_fatal(comm)) {
    say(failure.what());
  }
  Comm_call_errhandler(comm, code);
  return code;
}

[[gnu::cold]] int report_current(MPI_Comm comm) noexcept {
  try {
    try {
      throw;
    } catch (const Reported& reported) {
      return reported.code;
    } catch (const Failure& failure) {
      return library().report(comm, failure);
    }
  } catch (const std::exception& error) {
    const bool is_memory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
    const int code = is_memory ? MPI_ERR_NO_MEM : MPI_ERR_INTERN;
    say(error.what());
    library().Comm_call_errhandler(comm, code);
    return code;
  }
}

}  // namespace sharp::mpi
