// A random program, run twice: each collective through the interposer and through its PMPI_ twin.
//
// Communicators, datatypes and ops are made and freed all the time, also while requests use them,
// so MPI reuses their handles. All ranks draw the same steps from SHARP_TEST_SEED.

#include <array>
#include <cstdlib>
#include <functional>
#include <list>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "trial.hpp"

namespace sharp::test {
namespace {

class RandomProgram {
 public:
  RandomProgram(MPI_Comm base, unsigned seed)
      : base_(base), script_(seed), own_(seed * 1000 + static_cast<unsigned>(rank_in(base))) {}

  void run(int steps) {
    for (MPI_Comm& comm : comms_) make(comm, base_);
    for (Layout& layout : layouts_) make(layout);
    op_ = make_user_op(false);
    for (int step = 0; step < steps; ++step) {
      MPI_Comm& comm = pick(comms_);
      switch (below(12)) {
        case 0:
        case 1: remake(comm); break;
        case 2: remake(pick(layouts_)); break;
        case 3: remake_op(); break;
        case 4: finish_some(); break;
        case 5:
        case 6: start(below(4) == 0 ? base_ : comm); break;
        default: repeat(below(5) == 0 ? base_ : comm, pick(kMostlyBlocking));
      }
    }
    finish_all();
    for (MPI_Comm& comm : comms_) free(comm);
    for (Layout& layout : layouts_) MPI_Type_free(&layout.type);
    MPI_Op_free(&op_);
  }

 private:
  static constexpr std::array kMostlyBlocking{Form::blocking, Form::blocking, Form::blocking,
                                              Form::nonblocking, Form::persistent};

  struct Pending {
    Pending(MPI_Comm comm, const Shape& shape, Form form)
        : trial(comm, shape, form), request(trial.start()) {}

    Trial trial;
    MPI_Request request;
  };

  int below(int limit) { return static_cast<int>(script_() % static_cast<unsigned>(limit)); }
  template <class List>
  auto pick(List& items) -> decltype(items[0]) {
    return items[script_() % items.size()];
  }

  void make(MPI_Comm& comm, MPI_Comm parent) {
    const int parts = below(4);
    const int direction = below(2) == 0 ? 1 : -1;
    if (parts == 0) {
      MPI_Comm_dup(parent, &comm);
    } else {
      MPI_Comm_split(parent, rank_in(parent) % parts, direction * rank_in(parent), &comm);
    }
  }

  void remake(MPI_Comm& comm) {
    free(comm);
    const MPI_Comm& other = pick(comms_);
    make(comm, below(2) == 0 || &other == &comm ? base_ : other);
  }

  // A clean-up runs in a delete callback on most ranks, and just before the call on the others.
  void free(MPI_Comm comm) {
    const bool has_clean_up = below(2) == 0;
    // Intel MPI, which runs its own requests, does not always call the callback in time.
    const bool is_in_callback = rank_in(comm) != below(4) && is_taken(Form::nonblocking, base_);
    const int route = below(3);
    // MPICH would put off the callback until the requests have ended.
    if (has_clean_up || route == 1) finish_all();
    prepare_to_free();
    std::function<void()> clean_up = [this, comm] { repeat(comm, Form::blocking); };
    if (has_clean_up && is_in_callback) {
      const auto on_delete = [](MPI_Comm, int, void* function, void*) -> int {
        (*static_cast<std::function<void()>*>(function))();
        return MPI_SUCCESS;
      };
      int keyval = 0;
      MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &keyval, nullptr);
      MPI_Comm_set_attr(comm, keyval, &clean_up);
      MPI_Comm_free_keyval(&keyval);
    } else if (has_clean_up) {
      clean_up();
    }
    // Disconnecting has a barrier, which a rank that cleans up before it would never reach.
    const auto release = route == 0                    ? PMPI_Comm_free
                         : route == 1 && !has_clean_up ? MPI_Comm_disconnect
                                                       : MPI_Comm_free;
    require(release(&comm) == MPI_SUCCESS);
  }

  void make(Layout& layout) {
    const int ints = 2 + below(2);
    layout.count = 6 / ints;
    if (below(2) == 0) {
      MPI_Type_contiguous(ints, MPI_INT, &layout.type);
    } else {
      MPI_Type_vector(ints, 1, 2, MPI_INT, &layout.type);
    }
    MPI_Type_commit(&layout.type);
    teach_user_ops(layout.type);
  }

  void remake(Layout& layout) {
    prepare_to_free();
    MPI_Type_free(&layout.type);
    make(layout);
  }

  void remake_op() {
    prepare_to_free();
    MPI_Op_free(&op_);
    op_ = make_user_op(below(2) == 0);
  }

  Layout draw_layout(std::mt19937& random) {
    return random() % 2 == 0 ? Layout{} : layouts_[random() % layouts_.size()];
  }

  Shape draw_shape() {
    static constexpr std::array kUnits{0, 1, 1, 1, 2, 2, 11, 11, 300, 3001};
    static const std::vector<Element> pairs = pair_elements();
    Shape shape{.kind = static_cast<Kind>(below(kKinds)),
                .units = pick(kUnits),
                .parts = pick(kAllParts),
                .root = below(100),
                .in_place = below(3) == 0,
                .seed = static_cast<unsigned>(below(1000000)),
                .out = draw_layout(own_),
                .in = draw_layout(own_),
                .by_peer = layouts_,
                .is_scattered = own_() % 2 == 0,
                .from_bottom = own_() % 8 == 0,
                .is_wide = own_() % 4 == 0};
    if (!reduces(shape.kind)) return shape;

    shape.from_bottom = false;
    const std::array predefined{MPI_MIN, MPI_MAX, MPI_BXOR};
    switch (below(4)) {
      case 0:
        shape.element = &pick(pairs);
        shape.op = pick(shape.element->ops);
        shape.in = {shape.element->type, 1};
        break;
      case 1:
        shape.op = op_;
        shape.in = draw_layout(script_);
        break;
      default: shape.op = pick(predefined); shape.in = {};
    }
    return shape;
  }

  // The same call comes several times, since the interposer caches the latest. The parts of a
  // vector collective may change in between, although its arrays are where they were.
  void repeat(MPI_Comm comm, Form form) {
    Shape shape = draw_shape();
    for (int calls = 1 + below(3); calls > 0; --calls) {
      compare(comm, shape, choose(form, comm));
      shape.seed += static_cast<unsigned>(below(2));
    }
  }

  void start(MPI_Comm comm) {
    const Form form = below(3) == 0 ? Form::persistent : Form::nonblocking;
    pending_.emplace_back(comm, draw_shape(), choose(form, comm));
  }

  // On one rank, MPI runs the call itself, and its requests would only test MPI.
  static Form choose(Form form, MPI_Comm comm) {
    return size_of(comm) == 1 ? Form::blocking : sound_form(form);
  }

  // A library's own requests do not all keep what they use.
  void prepare_to_free() {
    if (!is_taken(Form::nonblocking, base_)) finish_all();
  }

  // Each rank chooses its own.
  void finish_some() {
    finish_if([this] { return own_() % 2 == 0; });
  }
  void finish_all() {
    finish_if([] { return true; });
  }
  void finish_if(const std::function<bool()>& is_chosen) {
    for (auto pending = pending_.begin(); pending != pending_.end();) {
      if (is_chosen()) {
        finish(pending->request);
        pending->trial.check();
        pending = pending_.erase(pending);
      } else {
        ++pending;
      }
    }
  }

  MPI_Comm base_;
  std::mt19937 script_;  // The same on all ranks.
  std::mt19937 own_;
  std::array<MPI_Comm, 3> comms_{};
  std::array<Layout, 2> layouts_{};
  MPI_Op op_ = MPI_OP_NULL;
  std::list<Pending> pending_;
};

int number_from(const char* variable) {
  const char* text = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe)
  require(text != nullptr, variable);
  return std::stoi(text);
}

}  // namespace

void random_program() {
  teach_user_ops(MPI_INT);
  RandomProgram(MPI_COMM_WORLD, static_cast<unsigned>(number_from("SHARP_TEST_SEED")))
      .run(number_from("SHARP_TEST_STEPS"));
}

void threads_with_random_programs() {
  teach_user_ops(MPI_INT);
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
