// A random program, run twice: each collective through the interposer and through its PMPI_ twin.
//
// Communicators, datatypes and ops are made and freed all the time, so MPI reuses their handles.
// All ranks draw the same steps from SHARP_TEST_SEED. It needs the default settings.

#include <algorithm>
#include <array>
#include <cstdlib>
#include <functional>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "harness.hpp"

namespace sharp::test {
namespace {

constexpr std::array kDrawnNames{"barrier",   "broadcast", "allreduce", "reduce",  "reduce_scatter",
                                 "allgather", "gather",    "scatter",   "alltoall"};
constexpr int kDefaultJoinAfter = 1000;
constexpr int kBytesPerUse = 4096;

// One that holds `ints` ints in each `extent`.
struct IntType {
  MPI_Datatype handle = MPI_INT;
  int ints = 1;
  int extent = 1;
};

struct Draw {
  std::size_t kind;
  int ints;  // For each rank. A multiple of 6.
  int root;
  bool in_place;
  IntType type;
  MPI_Op op;
};

int call_drawn(bool is_ours, const Draw& draw, const void* from, void* to, MPI_Comm comm) {
  const int count = draw.ints / draw.type.ints;
  MPI_Datatype type = draw.type.handle;
  const int root = draw.root % size_of(comm);
  const void* all_from = draw.in_place ? MPI_IN_PLACE : from;
  switch (draw.kind) {
    case 0: return TWIN(Barrier)(comm);
    case 1: return TWIN(Bcast)(to, count, type, root, comm);
    case 2: return TWIN(Allreduce)(all_from, to, draw.ints, MPI_INT, draw.op, comm);
    case 3: return TWIN(Reduce)(from, to, draw.ints, MPI_INT, draw.op, root, comm);
    case 4: return TWIN(Reduce_scatter_block)(from, to, draw.ints, MPI_INT, draw.op, comm);
    case 5: return TWIN(Allgather)(all_from, count, type, to, count, type, comm);
    case 6: return TWIN(Gather)(from, draw.ints, MPI_INT, to, count, type, root, comm);
    case 7: return TWIN(Scatter)(from, count, type, to, draw.ints, MPI_INT, root, comm);
    default: return TWIN(Alltoall)(all_from, count, type, to, count, type, comm);
  }
}

// A communicator, and what the interposer should know of it.
struct Slot {
  MPI_Comm comm = MPI_COMM_NULL;
  bool has_joined = false;
  int use = 0;  // At most.
};

class RandomProgram {
 public:
  RandomProgram(MPI_Comm base, unsigned seed)
      : base_(base), script_(seed), data_(seed * 1000 + static_cast<unsigned>(rank_in(base))) {}

  void run(int steps) {
    Slot base{base_, base_ == MPI_COMM_WORLD};
    for (Slot& slot : slots_) make(slot, base_);
    for (step_ = 0; step_ < steps; ++step_) {
      Slot& slot = pick(slots_);
      switch (below(10)) {
        case 0:
        case 1: remake(slot); break;
        case 2: join(slot); break;
        case 3: remake(pick(types_)); break;
        case 4: remake_op(); break;
        case 5: compare(base); break;
        default: compare(slot);
      }
    }
    for (Slot& slot : slots_) free(slot);
    for (IntType& type : types_) free(type);
    if (op_ != MPI_OP_NULL) MPI_Op_free(&op_);
  }

 private:
  int below(int limit) { return static_cast<int>(script_() % static_cast<unsigned>(limit)); }
  template <class T, std::size_t Size>
  T& pick(std::array<T, Size>& items) {
    return items[script_() % Size];
  }

  void make(Slot& slot, MPI_Comm parent) {
    slot = {};
    const int parts = below(4);
    const int direction = below(2) == 0 ? 1 : -1;
    if (parts == 0) {
      MPI_Comm_dup(parent, &slot.comm);
    } else {
      MPI_Comm_split(parent, rank_in(parent) % parts, direction * rank_in(parent), &slot.comm);
    }
  }

  void remake(Slot& slot) {
    free(slot);
    const Slot& other = pick(slots_);
    make(slot, below(2) == 0 || &other == &slot ? base_ : other.comm);
  }

  // A clean-up runs in a delete callback on most ranks, and just before the call on the others.
  void free(Slot& slot) {
    const bool has_clean_up = below(2) == 0;
    const bool is_in_callback = rank_in(slot.comm) != below(4);
    const int route = below(3);
    std::function<void()> clean_up = [&] {
      if (below(2) == 0) join(slot);
      compare(slot);
    };
    if (has_clean_up && is_in_callback) {
      const auto on_delete = [](MPI_Comm, int, void* function, void*) {
        (*static_cast<std::function<void()>*>(function))();
        return MPI_SUCCESS;
      };
      int keyval = 0;
      MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &keyval, nullptr);
      MPI_Comm_set_attr(slot.comm, keyval, &clean_up);
      MPI_Comm_free_keyval(&keyval);
    } else if (has_clean_up) {
      clean_up();
    }
    MPI_Comm comm = slot.comm;
    // Disconnecting has a barrier, which a rank that cleans up before it would never reach.
    const auto release = route == 0                    ? PMPI_Comm_free
                         : route == 1 && !has_clean_up ? MPI_Comm_disconnect
                                                       : MPI_Comm_free;
    require(release(&comm) == MPI_SUCCESS);
  }

  static void free(IntType& type) {
    if (type.handle != MPI_INT) MPI_Type_free(&type.handle);
    type = {};
  }

  void remake(IntType& type) {
    free(type);
    type.ints = 2 + below(2);
    const int stride = 1 + below(2);
    type.extent = (type.ints - 1) * stride + 1;
    if (stride == 1) {
      MPI_Type_contiguous(type.ints, MPI_INT, &type.handle);
    } else {
      MPI_Type_vector(type.ints, 1, stride, MPI_INT, &type.handle);
    }
    MPI_Type_commit(&type.handle);
  }

  template <class Combine>
  static void user_op(void* in, void* in_out, int* count, MPI_Datatype* /*type*/) {  // NOLINT
    int* results = static_cast<int*>(in_out);
    std::transform(results, results + *count, static_cast<int*>(in), results, Combine());
  }

  void remake_op() {
    if (op_ != MPI_OP_NULL) MPI_Op_free(&op_);
    MPI_Op_create(below(2) == 0 ? user_op<std::bit_xor<>> : user_op<std::bit_or<>>, 1, &op_);
  }

  // One long call pays for a join.
  static void join(Slot& slot) {
    if (slot.has_joined) return;
    std::vector<char> data(std::size_t{kDefaultJoinAfter} * kBytesPerUse,
                           rank_in(slot.comm) == 0 ? 'x' : ' ');
    MPI_Bcast(data.data(), static_cast<int>(data.size()), MPI_CHAR, 0, slot.comm);
    require(data.front() == 'x' && data.back() == 'x');
    slot.has_joined = true;
    if (size_of(slot.comm) > 1) expect_taken("broadcast");
  }

  // The same call comes several times, since the interposer caches the latest.
  void compare(Slot& slot) {
    std::array ops{MPI_SUM, MPI_MAX, MPI_BXOR, op_ != MPI_OP_NULL ? op_ : MPI_MIN};
    std::array sizes{1, 1, 2, 11, 300, 3001};
    const Draw draw{
        script_() % kDrawnNames.size(),           6 * pick(sizes), below(100), below(3) == 0,
        below(2) == 0 ? IntType{} : pick(types_), pick(ops)};
    for (int calls = 1 + below(3); calls > 0; --calls) {
      slot.use += 1 + draw.ints * 4 / kBytesPerUse;
      if (slot.use > kDefaultJoinAfter) join(slot);
      compare(draw, slot.comm);
      const bool has_user_op = draw.kind >= 2 && draw.kind <= 4 && draw.op == op_;
      if (slot.has_joined && size_of(slot.comm) > 1 && !has_user_op) {
        expect_taken(kDrawnNames[draw.kind]);
      }
    }
  }

  void compare(const Draw& draw, MPI_Comm comm) {
    const int length = draw.ints / draw.type.ints * draw.type.extent * size_of(comm) + 1;
    std::vector<int> before(static_cast<std::size_t>(length));
    int next = static_cast<int>(data_() % 1000);
    for (int& value : before) value = next = (next * 7 + 1) % 1009;
    const std::vector<int> input(before.rbegin(), before.rend());
    std::array results{before, before};
    const std::string what = std::string(kDrawnNames[draw.kind]) + " at step " +
                             std::to_string(step_) + " on " + std::to_string(size_of(comm));
    require(call_drawn(true, draw, input.data(), results[0].data(), comm) == MPI_SUCCESS, what);
    require(call_drawn(false, draw, input.data(), results[1].data(), comm) == MPI_SUCCESS, what);
    // MPI may use the receive buffer of a reduce as it likes, except at the root.
    const bool has_result = draw.kind != 3 || rank_in(comm) == draw.root % size_of(comm);
    require(!has_result || results[0] == results[1], what);
  }

  MPI_Comm base_;
  std::mt19937 script_;
  std::mt19937 data_;
  int step_ = 0;
  std::array<Slot, 3> slots_{};
  std::array<IntType, 2> types_{};
  MPI_Op op_ = MPI_OP_NULL;
};

int number_from(const char* variable) {
  const char* text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  require(text != nullptr, variable);
  return std::stoi(text);
}

}  // namespace

void random_program() {
  RandomProgram(MPI_COMM_WORLD, static_cast<unsigned>(number_from("SHARP_TEST_SEED")))
      .run(number_from("SHARP_TEST_STEPS"));
}

void threads_with_random_programs() {
  std::array<MPI_Comm, 3> comms{};
  for (MPI_Comm& comm : comms) MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  const int steps = number_from("SHARP_TEST_STEPS") / 3;
  auto seed = static_cast<unsigned>(number_from("SHARP_TEST_SEED")) * 100;
  {
    std::vector<std::jthread> running;
    running.reserve(comms.size());
    for (MPI_Comm comm : comms) {
      running.emplace_back([comm, steps, own = ++seed] { RandomProgram(comm, own).run(steps); });
    }
  }
  for (MPI_Comm& comm : comms) MPI_Comm_free(&comm);
}

}  // namespace sharp::test
