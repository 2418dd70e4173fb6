#include "cases.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <climits>
#include <memory>
#include <span>
#include <stdexcept>

#include "base/collective.hpp"

namespace sharp::mpi_bench {

// Turns the arguments of a blocking call into one side's work in any form.
class Binder {
 public:
  Binder(const Case& each, Side side, float* input, float* output, int part)
      : in(input), out(output), count(part), case_(each), side_(side) {}

  // Equal parts in the order of the ranks, as in OSU's benchmarks. The work keeps these alive.
  const int* counts() const { return keep(std::vector(ranks(), count)); }
  const MPI_Datatype* types() const { return keep(std::vector(ranks(), MPI_FLOAT)); }
  const int* displacements(std::size_t scale = 1) const {
    std::vector<int> places;
    for (std::size_t rank = 0; rank < ranks(); ++rank) {
      const std::size_t place = rank * static_cast<std::size_t>(count) * scale;
      if (place > INT_MAX) throw std::invalid_argument("a displacement does not fit in an int");
      places.push_back(static_cast<int>(place));
    }
    return keep(std::move(places));
  }

  // The arguments are those before the communicator.
  template <class... Head>
  Work operator()(Head... head) const {
    std::string name(case_.operation->function);
    if (case_.form == Form::blocking) {
      return [call = find<Head..., MPI_Comm>(name), head..., kept = kept_] {
        call(head..., MPI_COMM_WORLD);
      };
    }
    const auto wait = SHARP_FUNCTION(side_, Wait);
    if (case_.form == Form::nonblocking) {
      name[0] = static_cast<char>(std::tolower(name[0]));
      return
          [call = find<Head..., MPI_Comm, MPI_Request*>('I' + name), wait, head..., kept = kept_] {
            MPI_Request request{};
            call(head..., MPI_COMM_WORLD, &request);
            wait(&request, MPI_STATUS_IGNORE);
          };
    }
    const auto init = find<Head..., MPI_Comm, MPI_Info, MPI_Request*>(name + "_init");
    const std::shared_ptr<MPI_Request> request(
        new MPI_Request, [release = SHARP_FUNCTION(side_, Request_free)](MPI_Request* made) {
          release(made);
          delete made;
        });
    init(head..., MPI_COMM_WORLD, MPI_INFO_NULL, request.get());
    return [start = SHARP_FUNCTION(side_, Start), wait, kept = kept_, request] {
      start(request.get());
      wait(request.get(), MPI_STATUS_IGNORE);
    };
  }

  float* in;
  float* out;
  int count;

 private:
  static std::size_t ranks() {
    int size = 0;
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    return static_cast<std::size_t>(size);
  }

  template <class T>
  const T* keep(std::vector<T> array) const {
    const auto owner = std::make_shared<std::vector<T>>(std::move(array));
    kept_.push_back(owner);
    return owner->data();
  }

  template <class... Arguments>
  auto find(const std::string& name) const {
    return reinterpret_cast<int (*)(Arguments...)>(find_function(side_, name));
  }

  const Case& case_;
  Side side_;
  mutable std::vector<std::shared_ptr<void>> kept_;
};

namespace {

MPI_Op user_sum() {
  static MPI_Op const op = [] {
    MPI_Op made{};
    const auto add = [](void* in, void* in_out, int* count, MPI_Datatype*) {
      auto* const sums = static_cast<float*>(in_out);
      std::transform(sums, sums + *count, static_cast<float*>(in), sums, std::plus());
    };
    MPI_Op_create(add, 1, &made);
    return made;
  }();
  return op;
}

#define SHARP_OPERATION(name, function, sends_to_each, ...)                        \
  Operation {                                                                      \
    name, #function, sends_to_each, [](const Binder& b) { return b(__VA_ARGS__); } \
  }
constexpr std::array kOperations{
    SHARP_OPERATION("barrier", Barrier, false),
    SHARP_OPERATION("bcast", Bcast, false, b.in, b.count, MPI_FLOAT, 0),
    SHARP_OPERATION("allreduce", Allreduce, false, b.in, b.out, b.count, MPI_FLOAT, MPI_SUM),
    SHARP_OPERATION("reduce", Reduce, false, b.in, b.out, b.count, MPI_FLOAT, MPI_SUM, 0),
    SHARP_OPERATION("reduce_scatter_block", Reduce_scatter_block, true, b.in, b.out, b.count,
                    MPI_FLOAT, MPI_SUM),
    SHARP_OPERATION("allgather", Allgather, false, b.in, b.count, MPI_FLOAT, b.out, b.count,
                    MPI_FLOAT),
    SHARP_OPERATION("gather", Gather, false, b.in, b.count, MPI_FLOAT, b.out, b.count, MPI_FLOAT,
                    0),
    SHARP_OPERATION("scatter", Scatter, true, b.in, b.count, MPI_FLOAT, b.out, b.count, MPI_FLOAT,
                    0),
    SHARP_OPERATION("alltoall", Alltoall, true, b.in, b.count, MPI_FLOAT, b.out, b.count,
                    MPI_FLOAT),

    SHARP_OPERATION("allgatherv", Allgatherv, false, b.in, b.count, MPI_FLOAT, b.out, b.counts(),
                    b.displacements(), MPI_FLOAT),
    SHARP_OPERATION("gatherv", Gatherv, false, b.in, b.count, MPI_FLOAT, b.out, b.counts(),
                    b.displacements(), MPI_FLOAT, 0),
    SHARP_OPERATION("scatterv", Scatterv, true, b.in, b.counts(), b.displacements(), MPI_FLOAT,
                    b.out, b.count, MPI_FLOAT, 0),
    SHARP_OPERATION("alltoallv", Alltoallv, true, b.in, b.counts(), b.displacements(), MPI_FLOAT,
                    b.out, b.counts(), b.displacements(), MPI_FLOAT),
    SHARP_OPERATION("alltoallw", Alltoallw, true, b.in, b.counts(), b.displacements(sizeof(float)),
                    b.types(), b.out, b.counts(), b.displacements(sizeof(float)), b.types()),
    SHARP_OPERATION("reduce_scatterv", Reduce_scatter, true, b.in, b.out, b.counts(), MPI_FLOAT,
                    MPI_SUM),
    SHARP_OPERATION("scan", Scan, false, b.in, b.out, b.count, MPI_FLOAT, MPI_SUM),
    SHARP_OPERATION("exscan", Exscan, false, b.in, b.out, b.count, MPI_FLOAT, MPI_SUM),
    SHARP_OPERATION("allreduce_maxloc", Allreduce, false, b.in, b.out, b.count / 2, MPI_FLOAT_INT,
                    MPI_MAXLOC),
    SHARP_OPERATION("allreduce_user_op", Allreduce, false, b.in, b.out, b.count, MPI_FLOAT,
                    user_sum()),
};
constexpr std::size_t kOperationsOfLibfabric = 9;

std::vector<Case> in_form(std::span<const Operation> operations, Form form) {
  std::vector<Case> cases;
  for (const Operation& operation : operations) cases.push_back({&operation, form});
  return cases;
}

// It also takes libfabric's names, in which reduce_scatter has equal parts.
std::vector<Case> find_operation(std::string_view name, Form form) {
  const auto* found = std::ranges::find(kOperations, name, &Operation::name);
  if (const auto alias = find_collective(name); alias && found == kOperations.end()) {
    found = std::ranges::find(kOperations, alias,
                              [](const Operation& each) { return find_collective(each.name); });
  }
  if (found == kOperations.end()) return {};
  return {{found, form}};
}

}  // namespace

std::string Case::name() const {
  return (form == Form::nonblocking ? "i" : "") + std::string(operation->name) +
         (form == Form::persistent ? "_init" : "");
}

Work Case::prepare(Side side, float* in, float* out, int count) const {
  return operation->bind(Binder(*this, side, in, out, count));
}

std::vector<Case> find_cases(std::string_view typed) {
  std::string lowered(typed);
  for (char& c : lowered) {
    c = c == '-' ? '_' : static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  }
  std::string_view name = lowered;
  if (name.starts_with("mpi_")) name.remove_prefix(4);

  const std::span<const Operation> all = kOperations;
  if (name == "all") return in_form(all.first(kOperationsOfLibfabric), Form::blocking);
  if (name == "extended") return in_form(all.subspan(kOperationsOfLibfabric), Form::blocking);
  if (name == "nonblocking") return in_form(all, Form::nonblocking);
  if (name == "persistent") return in_form(all, Form::persistent);
  if (name.ends_with("_init")) {
    return find_operation(name.substr(0, name.rfind('_')), Form::persistent);
  }
  return name.starts_with('i') ? find_operation(name.substr(1), Form::nonblocking)
                               : find_operation(name, Form::blocking);
}

}  // namespace sharp::mpi_bench
