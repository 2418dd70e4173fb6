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

std::vector<std::string> list_loaded_libraries() noexcept {
  std::vector<std::string> loaded;
  const auto add_name = [](dl_phdr_info* object, std::size_t /*size*/, void* names) {
    try {
      static_cast<std::vector<std::string>*>(names)->emplace_back(object->dlpi_name);
      return 0;
    } catch (const std::bad_alloc&) {
      return 1;  // Ends the list there.
    }
  };
  ::dl_iterate_phdr(add_name, &loaded);
  return loaded;
}

namespace {

void* open_private_mpi() noexcept {
  for (const std::string& name : list_loaded_libraries()) {
    void* handle = ::dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD);
    if (handle == nullptr) continue;
    // The program's own handle would lead back to the interposer.
    if (!name.empty() && ::dlsym(handle, "PMPI_Comm_rank") != nullptr) return handle;
    ::dlclose(handle);
  }
  return nullptr;
}

void* find_in_private_mpi(const char* name) {
  static void* const handle = open_private_mpi();
  return handle != nullptr ? ::dlsym(handle, name) : nullptr;
}

// A failed group fails every later call with the same text, which should be printed only once.
bool is_new_message(const std::string& text) {
  static std::atomic<std::size_t> latest = 0;
  const std::size_t digest = std::hash<std::string>()(text.substr(text.find(':') + 1));
  return latest.exchange(digest) != digest;
}

}  // namespace

// The program is searched first, since a copy relocation may have moved the variable into it.
void* find_symbol(const char* name) noexcept {
  void* symbol = ::dlsym(RTLD_DEFAULT, name);
  return symbol != nullptr ? symbol : find_in_private_mpi(name);
}

void* find_function(const char* name) noexcept {
  void* function = ::dlsym(RTLD_NEXT, name);
  return function != nullptr ? function : find_in_private_mpi(name);
}

void say(std::string_view text) {
  static_cast<void>(
      std::fprintf(stderr, "sharp: %.*s\n", static_cast<int>(text.size()), text.data()));
}

// Returns a code of that class for which MPI_Error_string gives the text, or else the class itself.
int Library::make_code(int error_class, const std::string& text) const {
  constexpr int kMostCodes = 100;  // MPI never frees them, and has few.
  static std::atomic<int> codes = 0;
  int code = 0;
  std::array<char, MPI_MAX_ERROR_STRING> given{};
  int length = 0;
  // MPICH 4.0 accepts the text but returns another, so the text is read back.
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
  const bool is_lost = code == failure.error_class || text.size() >= MPI_MAX_ERROR_STRING;
  if ((is_lost && is_new_message(failure.what())) || are_errors_fatal(comm)) say(failure.what());
  Comm_call_errhandler(comm, code);
  return code;
}

int Library::announce(const Failure& failure) const {
  if (is_new_message(failure.what())) say(failure.what());
  return make_code(failure.error_class,
                   fmt::format("sharp: {}", failure.what()).substr(0, MPI_MAX_ERROR_STRING - 1));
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
