#include "calls.hpp"

#include <cctype>
#include <string_view>

namespace sharp::test {
namespace {

struct KindNames {
  const char* in_mpi;
  const char* in_trace;
};

const KindNames& names_of(Kind kind) {
  static constexpr std::array<KindNames, kKinds> kNames{{
      {"Barrier", "barrier"},
      {"Bcast", "broadcast"},
      {"Allgather", "allgather"},
      {"Gather", "gather"},
      {"Scatter", "scatter"},
      {"Alltoall", "alltoall"},
      {"Allgatherv", "allgatherv"},
      {"Gatherv", "gatherv"},
      {"Scatterv", "scatterv"},
      {"Alltoallv", "alltoallv"},
      {"Alltoallw", "alltoallv"},
      {"Allreduce", "allreduce"},
      {"Reduce", "reduce"},
      {"Reduce_scatter_block", "reduce_scatter"},
      {"Reduce_scatter", "reduce_scatterv"},
      {"Scan", "scan"},
      {"Exscan", "exscan"},
  }};
  return kNames[static_cast<std::size_t>(kind)];
}

// Open MPI 4 has the persistent collectives only as an extension.
const char* persistent_prefix() {
  return is_library("Open MPI v4") ? "MPIX_" : "MPI_";
}

// `tail` is what follows the communicator.
template <class Count, class Displacement, class... Tail>
int call_with(const std::string& name, const Call& call, Arrays<Count, Displacement> Side::* arrays,
              Tail... tail) {
  void* const function = ::dlsym(RTLD_DEFAULT, name.c_str());
  require(function != nullptr, name);
  const auto with = [&]<class... Head>(Head... head) {
    return reinterpret_cast<int (*)(Head..., MPI_Comm, Tail...)>(function)(head..., call.comm,
                                                                           tail...);
  };
  const Side& out = call.send;
  const Side& in = call.receive;
  const Count sent = out.count;
  const Count received = in.count;
  const Count* out_counts = (out.*arrays).counts.data();
  const Count* in_counts = (in.*arrays).counts.data();
  const Displacement* out_places = (out.*arrays).displacements.data();
  const Displacement* in_places = (in.*arrays).displacements.data();
  switch (call.kind) {
    case Kind::barrier: return with();
    case Kind::bcast: return with(in.address, received, in.type, call.root);
    case Kind::allgather:
    case Kind::alltoall: return with(out.address, sent, out.type, in.address, received, in.type);
    case Kind::gather:
    case Kind::scatter:
      return with(out.address, sent, out.type, in.address, received, in.type, call.root);
    case Kind::allgatherv:
      return with(out.address, sent, out.type, in.address, in_counts, in_places, in.type);
    case Kind::gatherv:
      return with(out.address, sent, out.type, in.address, in_counts, in_places, in.type,
                  call.root);
    case Kind::scatterv:
      return with(out.address, out_counts, out_places, out.type, in.address, received, in.type,
                  call.root);
    case Kind::alltoallv:
      return with(out.address, out_counts, out_places, out.type, in.address, in_counts, in_places,
                  in.type);
    case Kind::alltoallw:
      return with(out.address, out_counts, out_places, out.types.data(), in.address, in_counts,
                  in_places, in.types.data());
    case Kind::reduce: return with(out.address, in.address, received, in.type, call.op, call.root);
    case Kind::reduce_scatter: return with(out.address, in.address, in_counts, in.type, call.op);
    default: return with(out.address, in.address, received, in.type, call.op);
  }
}

template <class... Tail>
int call_in_width(const std::string& name, const Call& call, bool is_wide, Tail... tail) {
  return MPI_VERSION >= 4 && is_wide && call.kind != Kind::barrier
             ? call_with(name + "_c", call, &Side::wide, tail...)
             : call_with(name, call, &Side::narrow, tail...);
}

}  // namespace

void Side::add_part(int part_count, int displacement, MPI_Datatype part_type) {
  narrow.counts.push_back(part_count);
  narrow.displacements.push_back(displacement);
  wide.counts.push_back(part_count);
  wide.displacements.push_back(displacement);
  types.push_back(part_type);
}

int call_mpi(const Call& call, Form form, MPI_Request* request, bool is_wide) {
  const std::string name = name_of(call.kind, form);
  switch (form) {
    case Form::blocking: return call_in_width("MPI_" + name, call, is_wide);
    case Form::nonblocking: return call_in_width("MPI_" + name, call, is_wide, request);
    default:
      return call_in_width(persistent_prefix() + name, call, is_wide, MPI_INFO_NULL, request);
  }
}

int call_twin(const Call& call) {
  return call_in_width("PMPI_" + name_of(call.kind, Form::blocking), call, false);
}

bool is_library(std::string_view name) {
  std::array<char, MPI_MAX_LIBRARY_VERSION_STRING> version{};
  int length = 0;
  MPI_Get_library_version(version.data(), &length);
  return std::string_view(version.data()).starts_with(name);
}

std::string name_of(Kind kind, Form form) {
  std::string name = names_of(kind).in_mpi;
  if (form == Form::persistent) name += "_init";
  if (form != Form::nonblocking) return name;
  name[0] = static_cast<char>(std::tolower(name[0]));
  return 'I' + name;
}

bool is_taken(Form form, MPI_Comm comm) {
  static const bool is_interposed = [] {
    Dl_info library{};
    return ::dladdr(::dlsym(RTLD_NEXT, "MPI_Barrier"), &library) != 0 &&
           std::string_view(library.dli_fname).find("libsharp-mpi") != std::string_view::npos;
  }();
  static const bool has_hook = ::dlsym(RTLD_DEFAULT, "opal_progress_register") != nullptr ||
                               ::dlsym(RTLD_DEFAULT, "MPIX_Async_start") != nullptr;
  return is_interposed && size_of(comm) > 1 && (form == Form::blocking || has_hook);
}

Form sound_form(Form form) {
#ifndef OPEN_MPI
  if (form == Form::persistent && !is_taken(form)) return Form::nonblocking;
#endif
  return form;
}

void expect_call(Kind kind, Form form, MPI_Comm comm) {
  if (is_taken(form, comm)) expect_taken(names_of(kind).in_trace);
}

}  // namespace sharp::test
