// The Fortran procedures that would otherwise bypass the C functions: all of Open MPI's, and those
// of MPICH's mpi_f08 that take no buffer.
//
// A procedure of mpi_f08 has the same arguments as the older one, since a handle is an integer in a
// structure of its own, but the last may be absent.

#include <functional>
#include <string>
#include <tuple>

#include "mpi/calls.hpp"
#include "mpi/exports.hpp"
#include "mpi/lifetimes.hpp"

namespace sharp::mpi {
namespace {

// Fortran passes every argument by reference.
MPI_Fint value_at(Word reference) {
  return *from_word<const MPI_Fint*>(reference);
}

#ifdef OPEN_MPI
// The symbol is mangled by whichever Fortran compiler Open MPI was built with.
void* find_sentinel(const std::string& name, const char* in_capitals) {
  for (const std::string& symbol : {name + "_", name + "__", name, std::string(in_capitals)}) {
    if (void* sentinel = find_symbol(symbol.c_str())) return sentinel;
  }
  return nullptr;
}

struct Conversions {
  // NOLINTBEGIN(readability-identifier-naming)
  SHARP_PMPI(Comm_f2c);
  SHARP_PMPI(Info_f2c);
  SHARP_PMPI(Op_f2c);
  SHARP_PMPI(Request_c2f);
  SHARP_PMPI(Request_f2c);
  SHARP_PMPI(Type_f2c);
  // NOLINTEND(readability-identifier-naming)
  void* in_place = find_sentinel("mpi_fortran_in_place", "MPI_FORTRAN_IN_PLACE");
  void* bottom = find_sentinel("mpi_fortran_bottom", "MPI_FORTRAN_BOTTOM");
};

const Conversions& conversions() {
  static const Conversions found;
  return found;
}

Word c_address(Word word) {
  void* address = from_word<void*>(word);
  if (address == conversions().in_place) return to_word(MPI_IN_PLACE);
  return to_word(address == conversions().bottom ? MPI_BOTTOM : address);
}
#else
// The handles are the same in both languages.
struct Conversions {
  static int same(int handle) { return handle; }
  // NOLINTBEGIN(readability-identifier-naming)
  int (*Comm_f2c)(int) = same;
  int (*Info_f2c)(int) = same;
  int (*Op_f2c)(int) = same;
  int (*Request_c2f)(int) = same;
  int (*Request_f2c)(int) = same;
  int (*Type_f2c)(int) = same;
  // NOLINTEND(readability-identifier-naming)
};

Conversions conversions() {
  return {};
}

Word c_address(Word word) {
  return word;
}
#endif

// The arguments of a procedure, with that for the error code, and then zeros.
using References = std::array<Word, std::tuple_size_v<Arguments> + 1>;

// Arrays of integers are the same in C. Those of datatypes are left as they are.
[[gnu::always_inline]] inline Arguments to_c(Function function, const References& references) {
  const KindInfo& kind = info(function.kind);
  const auto& convert = conversions();
  Arguments arguments{};
  const auto set = [&](Position position, auto to_word_of) __attribute__((always_inline)) {
    const auto at = static_cast<std::size_t>(position);
    if (position != kAbsent) arguments[at] = to_word_of(references[at]);
  };
  const auto integer = [](Word reference) { return to_word(value_at(reference)); };
  const auto handle = [](auto f2c) {
    return [f2c](Word reference) { return to_word(f2c(value_at(reference))); };
  };
  const auto set_buffer = [&](const BufferPositions& buffer) __attribute__((always_inline)) {
    set(buffer.address, c_address);
    set(buffer.count, integer);
    set(buffer.type, handle(convert.Type_f2c));
    set(buffer.counts, std::identity());
    set(buffer.displacements, std::identity());
    set(buffer.types, std::identity());
  };
  set_buffer(kind.send);
  set_buffer(kind.receive);
  set(kind.op, handle(convert.Op_f2c));
  set(kind.root, integer);
  set(kind.comm, handle(convert.Comm_f2c));
  if (function.form == Form::persistent) {
    set(kind.comm + 1, handle(convert.Info_f2c));
  }
  return arguments;
}

// A procedure of that name which is not the interposer's.
class Procedure {
 public:
  explicit Procedure(const char* symbol)
      : next_(find_function(symbol)),
        comes_first_(!is_right_library() || find_fortran_tool(symbol) != nullptr) {}

  // Whether it gets every call: it is a tool's, or that of an MPI that does not fit.
  bool comes_first() const { return comes_first_; }

  int call(References references, std::size_t arity) const {
    if (next_ == nullptr) return MPI_ERR_UNSUPPORTED_OPERATION;
    MPI_Fint own = MPI_SUCCESS;
    if (references[arity] == 0) references[arity] = to_word(&own);
    std::apply(
        [&](auto... words) { reinterpret_cast<void (*)(decltype(words)...)>(next_)(words...); },
        references);
    return value_at(references[arity]);
  }

 private:
  void* next_;
  bool comes_first_;
};

// A call with arrays of datatypes is handed back to MPI's own procedure, which keeps them in C's
// form for as long as a request needs them. Any other becomes a call of the C function.
[[gnu::noinline]] int call_from_fortran(Function function, const Procedure& next,
                                        const References& references, Communicator* known) {
  const std::size_t arity = function.arity();
  const auto pass_on = [&] { return next.call(references, arity); };
  if (next.comes_first()) return pass_to_tool(function, std::ref(pass_on));

  Arguments arguments = to_c(function, references);
  MPI_Request request{};
  const bool has_request = function.form != Form::blocking;
  if (has_request) arguments[arity - 1] = to_word(&request);
  int code = MPI_SUCCESS;
  if (info(function.kind).receive.types == kAbsent) {
    code = call_uncached(function, arguments, known);
  } else {
    Call call(function, arguments);
    call.send_parts.from_fortran = call.receive_parts.from_fortran = conversions().Type_f2c;
    const auto hand_back = [&] {
      const int result = pass_on();
      if (has_request && result == MPI_SUCCESS) {
        request = conversions().Request_f2c(value_at(references[arity - 1]));
      }
      return result;
    };
    code = offload_or(call, known, std::ref(hand_back));
  }
  if (has_request && code == MPI_SUCCESS) {
    *from_word<MPI_Fint*>(references[arity - 1]) = conversions().Request_c2f(request);
  }
  return code;
}

void give_code(Word error, int code) {
  if (error != 0) *from_word<MPI_Fint*>(error) = code;
}

// One copy serves all the names of a procedure.
template <Function Which>
[[gnu::noinline]] void call_procedure(const Procedure& next, const References& references) {
  const auto uncached = [&](Communicator* known) {
    return call_from_fortran(Which, next, references, known);
  };
  if constexpr (is_cached_inline(Which) && info(Which.kind).receive.types == kAbsent) {
    if (!next.comes_first()) {
      return give_code(references[Which.arity()],
                       run_cached_or(Call(Which, to_c(Which, references)), uncached));
    }
  }
  give_code(references[Which.arity()], uncached(nullptr));
}

// `name` is that of the C function, which takes two more arguments in front.
void initialize_from_fortran(const char* name, const Procedure& next, const References& references,
                             std::size_t arity) {
  const auto pass_on = [&] {
    if (next.comes_first()) return next.call(references, arity);
    return arity == 0 ? Successors(name).call_next(Word{}, Word{})
                      : Successors(name).call_next(Word{}, Word{}, to_word(value_at(references[0])),
                                                   references[1]);
  };
  give_code(references[arity], initialize(std::ref(pass_on)));
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,bugprone-macro-parentheses)
// Defines a procedure of `arity` arguments, that for the error code included. The statement has
// `next` and `references`.
#define SHARP_PROCEDURE(symbol, arity, ...)                                              \
  extern "C" [[gnu::visibility("default")]] void symbol(SHARP_ARGUMENTS_##arity(Word)) { \
    static const Procedure next(#symbol);                                                \
    const References references{SHARP_ARGUMENTS_##arity()};                              \
    __VA_ARGS__;                                                                         \
  }
// The same, under each name that a compiler may give it.
#ifdef OPEN_MPI
#define SHARP_FORTRAN(name, NAME, ...)      \
  SHARP_PROCEDURE(name##_f08_, __VA_ARGS__) \
  SHARP_PROCEDURE(name, __VA_ARGS__)        \
  SHARP_PROCEDURE(name##_, __VA_ARGS__)     \
  SHARP_PROCEDURE(name##__, __VA_ARGS__)    \
  SHARP_PROCEDURE(NAME, __VA_ARGS__)
#else
#define SHARP_FORTRAN(name, NAME, ...) SHARP_PROCEDURE(name##_f08_, __VA_ARGS__)
#endif

#define SHARP_AFTER_3 4
#define SHARP_AFTER_7 8
#define SHARP_AFTER_8 9
#define SHARP_AFTER_9 10
#define SHARP_AFTER_10 11
#define SHARP_AFTER_11 12
#define SHARP_FORTRAN_COLLECTIVE(name, NAME, arity, kind, form) \
  SHARP_FORTRAN(name, NAME, arity,                              \
                call_procedure<Function{Kind::kind, Form::form}>(next, references))
// With the error code, each form has as many arguments as the next has in C.
#define SHARP_FORTRAN_FORMS(Name, name, NAME, first, second, third)                         \
  SHARP_FORTRAN_COLLECTIVE(mpi_##name, MPI_##NAME, second, name, blocking)                  \
  SHARP_FORTRAN_COLLECTIVE(mpi_i##name, MPI_I##NAME, third, name, nonblocking)              \
  SHARP_FORTRAN_COLLECTIVE(mpi_##name##_init, MPI_##NAME##_INIT, SHARP_AFTER_##third, name, \
                           persistent)
#define SHARP_FORTRAN_EXTENSION_FORM(Name, name, NAME, first, second, third)                  \
  SHARP_FORTRAN_COLLECTIVE(mpix_##name##_init, MPIX_##NAME##_INIT, SHARP_AFTER_##third, name, \
                           persistent)

SHARP_FORTRAN(mpi_init, MPI_INIT, 1, initialize_from_fortran("Init", next, references, 0))
SHARP_FORTRAN(mpi_init_thread, MPI_INIT_THREAD, 3,
              initialize_from_fortran("Init_thread", next, references, 2))
SHARP_FOR_BARRIER(SHARP_FORTRAN_FORMS)
#ifdef OPEN_MPI
SHARP_FOR_KINDS_WITH_DATA(SHARP_FORTRAN_FORMS)
SHARP_FOR_BARRIER(SHARP_FORTRAN_EXTENSION_FORM)
SHARP_FOR_KINDS_WITH_DATA(SHARP_FORTRAN_EXTENSION_FORM)
#endif
// NOLINTEND(readability-identifier-naming,bugprone-macro-parentheses)

}  // namespace sharp::mpi
