#include "symbols.hpp"

#include <cxxabi.h>
#include <dwarf.h>
#include <elfutils/libdwfl.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <span>
#include <sstream>
#include <utility>

#include "format.hpp"

namespace sharp::trace {
namespace {

template <class T>
using Malloced =
    std::unique_ptr<T, decltype([](T* memory) { std::free(memory); })>;  // NOLINT(*-no-malloc)

std::string demangled(const char* symbol) {
  const Malloced<char> name(abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr));
  if (!name || !std::string_view(symbol).starts_with("_Z")) return symbol;

  // The parameters can run to several lines, and the place says which overload it is.
  const std::string text = name.get();
  std::size_t depth = 0;
  for (std::size_t i = text.rfind(')'); i < text.size(); --i) {
    if (text[i] == ')') ++depth;
    if (text[i] == '(' && --depth == 0) return text.substr(0, i);
  }
  return name.get();
}

std::string place(const char* file, Dwarf_Word line) {
  if (file == nullptr) return {};
  return fmt::format(" at {}:{}", std::filesystem::path(file).filename().string(), line);
}

// Where an inlined function was called from.
std::string place_of_call(Dwarf_Die& inlined, Dwarf_Die& unit) {
  Dwarf_Attribute attribute;
  Dwarf_Word file = 0;
  Dwarf_Word line = 0;
  Dwarf_Files* files = nullptr;
  if (dwarf_formudata(dwarf_attr(&inlined, DW_AT_call_file, &attribute), &file) != 0 ||
      dwarf_formudata(dwarf_attr(&inlined, DW_AT_call_line, &attribute), &line) != 0 ||
      dwarf_getsrcfiles(&unit, &files, nullptr) != 0) {
    return {};
  }
  return place(dwarf_filesrc(files, file, nullptr, nullptr), line);
}

bool starts_with_any(std::string_view text, const auto& prefixes) {
  return std::ranges::any_of(prefixes,
                             [&](std::string_view each) { return text.starts_with(each); });
}

// Whether the file is sharp's, MPI's, a language binding's or the C library, which calls main.
bool is_system_file(const std::filesystem::path& path) {
  constexpr std::array kPrefixes{"libsharp-",   "liboff_sharp", "libfabric.", "libmpi.",
                                 "libmpi_",     "libmpich",     "libmpifort", "libmpicxx",
                                 "libopen_mpi", "libopen-pal",  "mca_",       "libboost_mpi",
                                 "libc.so",     "libpthread."};
  return starts_with_any(path.filename().string(), kPrefixes) ||
         path.parent_path().filename() == "mpi4py";
}

// Such functions are compiled into the application, and say nothing that the record does not.
bool is_wrapper(const std::string& frame) {
  return starts_with_any(frame, std::array{"fi_", "MPI_", "PMPI_", "MPI::"});
}

}  // namespace

class Symbols::Module {
 public:
  explicit Module(const std::string& path) {
    static constexpr Dwfl_Callbacks kCallbacks{dwfl_build_id_find_elf, dwfl_standard_find_debuginfo,
                                               dwfl_offline_section_address, nullptr};
    std::error_code absent;
    if (!std::filesystem::is_regular_file(path, absent)) return;
    session_.reset(dwfl_begin(&kCallbacks));
    module_ = dwfl_report_elf(session_.get(), path.c_str(), path.c_str(), -1, 0, true);
    dwfl_report_end(session_.get(), nullptr, nullptr);
  }

  bool is_build(const std::string& build_id) const {
    if (module_ == nullptr) return false;
    const unsigned char* bits = nullptr;
    GElf_Addr ignored = 0;
    const auto size =
        static_cast<std::size_t>(std::max(dwfl_module_build_id(module_, &bits, &ignored), 0));
    return build_id == fmt::format("{:02x}", fmt::join(std::span(bits, size), ""));
  }

  // False if there is no symbol for the address.
  bool add_frames(Dwarf_Addr address, std::vector<std::string>& frames) const {
    const char* symbol = dwfl_module_addrname(module_, address);
    if (symbol == nullptr) return false;
    std::string where;
    Dwarf_Addr bias = 0;
    if (Dwarf_Die* unit = unit_at(address, bias)) {
      Dwarf_Line* source = dwarf_getsrc_die(unit, address - bias);
      if (int line = 0; dwarf_lineno(source, &line) == 0) {
        where = place(dwarf_linesrc(source, nullptr, nullptr), static_cast<Dwarf_Word>(line));
      }
      for (Dwarf_Die& scope : enclosing_scopes(*unit, address - bias)) {
        if (dwarf_tag(&scope) != DW_TAG_inlined_subroutine) continue;
        const char* name = dwarf_diename(&scope);
        frames.push_back(one_line((name != nullptr ? name : "?") + where));
        where = place_of_call(scope, *unit);
      }
    }
    frames.push_back(one_line(demangled(symbol) + where));
    return true;
  }

 private:
  // libdw looks only in an index of addresses, which Clang does not write.
  Dwarf_Die* unit_at(Dwarf_Addr address, Dwarf_Addr& bias) const {
    const auto is_there = [&](Dwarf_Die* unit) { return dwarf_haspc(unit, address - bias) > 0; };
    Dwarf_Die* unit = dwfl_module_addrdie(module_, address, &bias);
    if (unit != nullptr && is_there(unit)) return unit;
    for (unit = nullptr; (unit = dwfl_module_nextcu(module_, unit, &bias)) != nullptr;) {
      if (is_there(unit)) break;
    }
    return unit;
  }

  // dwarf_getscopes alone would go on from an inlined function to where it was defined.
  static std::vector<Dwarf_Die> enclosing_scopes(Dwarf_Die& unit, Dwarf_Addr address) {
    Dwarf_Die* found = nullptr;
    if (dwarf_getscopes(&unit, address, &found) <= 0) return {};
    const Malloced<Dwarf_Die> innermost(std::exchange(found, nullptr));
    const int count = dwarf_getscopes_die(innermost.get(), &found);
    const Malloced<Dwarf_Die> all(found);
    return {found, found + std::max(count, 0)};
  }

  std::unique_ptr<Dwfl, void (*)(Dwfl*)> session_{nullptr, dwfl_end};
  Dwfl_Module* module_ = nullptr;
};

Symbols::Symbols() = default;
Symbols::~Symbols() = default;

const Symbols::Resolved& Symbols::resolve(const std::string& stack) {
  const auto [entry, is_new] = stacks_.try_emplace(stack);
  Resolved& resolved = entry->second;
  if (!is_new) return resolved;

  std::istringstream lines(stack);
  for (std::string line; std::getline(lines, line);) add_frames(line, resolved.frames);
  resolved.frames.erase(resolved.frames.begin(),
                        std::ranges::find_if_not(resolved.frames, is_wrapper));
  if (resolved.frames.size() > 1 && resolved.frames.back() == "_start") resolved.frames.pop_back();
  constexpr std::size_t kShown = 3;
  const auto innermost = std::span(resolved.frames).first(std::min(resolved.frames.size(), kShown));
  resolved.call_site = fmt::format("{}", fmt::join(innermost, " < "));
  return resolved;
}

void Symbols::add_frames(const std::string& line, std::vector<std::string>& frames) {
  std::istringstream fields(line);
  Dwarf_Addr offset = 0;
  std::string build_id;
  std::string path;
  fields >> std::hex >> offset;
  if (!std::getline(fields.ignore(), build_id, ' ') || !std::getline(fields, path)) return;
  if (is_system_file(path)) return;

  std::unique_ptr<Module>& module = modules_[path];
  if (!module) module = std::make_unique<Module>(path);
  if (!module->is_build(build_id) || !module->add_frames(offset, frames)) {
    frames.push_back(
        fmt::format("{}+{:#x}", std::filesystem::path(path).filename().string(), offset));
  }
}

}  // namespace sharp::trace
