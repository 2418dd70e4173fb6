// The functions that are intercepted only for the trace and the report: point-to-point calls, waits
// and MPI_Finalize. Without those two, each is one jump to the definition that it hides.
//
// All have their PMPI_ form too. MPI's Fortran bindings call that, so they need no wrappers.

#include <array>
#include <atomic>
#include <cstdlib>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "base/immortal.hpp"
#include "mpi/awaited.hpp"
#include "mpi/exports.hpp"
#include "mpi/forwarding.hpp"
#include "mpi/lifetimes.hpp"
#include "mpi/recording.hpp"
#include "mpi/request_times.hpp"

namespace sharp::mpi {
namespace {

// One call of the program's. Recording is on, unless it is a wait or a test that the report times.
struct Intercepted {
  template <class T>
  T argument(std::size_t position) const {
    return from_word<T>(words[position]);
  }

  // The bytes in a buffer, whose address is followed by its count and its datatype.
  template <class Count>
  std::uint64_t size_of(std::size_t buffer) const {
    const auto count = argument<Count>(buffer + 1);
    auto type = argument<MPI_Datatype>(buffer + 2);
    MPI_Count size = 0;
    if (count <= 0 || type == MPI_Datatype{} || type == library().no_type ||
        library().Type_size_x(type, &size) != MPI_SUCCESS || size < 0) {
      return 0;
    }
    return static_cast<std::uint64_t>(count) * static_cast<std::uint64_t>(size);
  }

  // The send whose buffer is the first argument.
  template <class Count>
  Awaited send(std::size_t comm) const {
    return immortal<Outstanding>().transfer(Awaited::Kind::send, size_of<Count>(0),
                                            argument<int>(3), argument<int>(4),
                                            argument<MPI_Comm>(comm));
  }
  // In every call, the source is followed by the tag and the communicator.
  Awaited receive(std::size_t source, std::uint64_t capacity) const {
    return immortal<Outstanding>().transfer(Awaited::Kind::receive, capacity, argument<int>(source),
                                            argument<int>(source + 1),
                                            argument<MPI_Comm>(source + 2));
  }

  int block_on(std::span<const Awaited> awaited) const {
    RecordedCall recorded(name, awaited);
    // NOLINTNEXTLINE(*.StackAddressEscape): its destructor takes it off the thread's list.
    return recorded.returning(pass_on());
  }
  // For a call whose last argument receives a request.
  int start(Awaited awaited) const {
    const int code = pass_on();
    if (code == MPI_SUCCESS) {
      immortal<Outstanding>().note(*from_word<MPI_Request*>(words.back()), std::move(awaited));
    }
    return code;
  }

  const char* name;
  std::span<const Word> words;
  PassOn pass_on;
};

template <class Count>
int record_send(const Intercepted& call) {
  return call.block_on(std::array{call.send<Count>(5)});
}

template <class Count>
int record_receive(const Intercepted& call) {
  return call.block_on(std::array{call.receive(3, call.size_of<Count>(0))});
}

int record_probe(const Intercepted& call) {
  return call.block_on(std::array{call.receive(0, 0)});
}

template <class Count, std::size_t Buffer, std::size_t Source>
int record_exchange(const Intercepted& call) {
  return call.block_on(
      std::array{call.send<Count>(Source + 2), call.receive(Source, call.size_of<Count>(Buffer))});
}

template <class Count>
int track_send(const Intercepted& call) {
  return call.start(call.send<Count>(5));
}

template <class Count>
int track_receive(const Intercepted& call) {
  return call.start(call.receive(3, call.size_of<Count>(0)));
}

// The message that this thread's latest MPI_Mprobe has matched, until it is received.
struct MatchedMessage {
  static MatchedMessage& latest() {
    thread_local MatchedMessage matched;
    return matched;
  }

  template <class Count>
  static Awaited take(const Intercepted& call) {
    const auto* message = call.argument<MPI_Message*>(3);
    Awaited awaited{.kind = Awaited::Kind::receive, .bytes = call.size_of<Count>(0)};
    if (message != nullptr && *message == latest().handle) {
      const MatchedMessage matched = std::exchange(latest(), {});
      awaited.peer = matched.peer;
      awaited.tag = matched.tag;
    }
    return awaited;
  }

  MPI_Message handle{};
  std::uint32_t peer = SHARP_TRACE_NO_RANK;
  std::int32_t tag = SHARP_TRACE_NO_TAG;
};

int record_matching_probe(const Intercepted& call) {
  const Awaited awaited = call.receive(0, 0);
  const int code = call.block_on({&awaited, 1});
  if (code == MPI_SUCCESS) {
    MatchedMessage::latest() = {*call.argument<MPI_Message*>(3), awaited.peer, awaited.tag};
  }
  return code;
}

template <class Count>
int record_matched_receive(const Intercepted& call) {
  return call.block_on(std::array{MatchedMessage::take<Count>(call)});
}

template <class Count>
int track_matched_receive(const Intercepted& call) {
  return call.start(MatchedMessage::take<Count>(call));
}

// A test is not recorded, since a loop of them would fill the trace. It may free requests, though.
int complete_requests(const Intercepted& call, const MPI_Request* first, int count, bool blocks) {
  if (first == nullptr || count < 0) return call.pass_on();
  const std::span requests(first, static_cast<std::size_t>(count));
  const TimedCompletion timed(requests);
  if (!Recording::is_on()) return call.pass_on();
  auto& outstanding = immortal<Outstanding>();
  std::vector<MPI_Request> before;
  std::vector<Awaited> awaited;
  try {
    before.assign(requests.begin(), requests.end());
    if (blocks) awaited = outstanding.find(requests);
  } catch (const std::bad_alloc&) {
    return call.pass_on();
  }
  const std::uint64_t mark = outstanding.mark();
  const int code = blocks ? call.block_on(awaited) : call.pass_on();
  for (std::size_t i = 0; i < before.size(); ++i) {
    if (requests[i] != before[i]) outstanding.forget(before[i], mark);
  }
  return code;
}

template <bool Blocks>
int complete_one(const Intercepted& call) {
  return complete_requests(call, call.argument<MPI_Request*>(0), 1, Blocks);
}

template <bool Blocks>
int complete_array(const Intercepted& call) {
  return complete_requests(call, call.argument<MPI_Request*>(1), call.argument<int>(0), Blocks);
}

int record_finalize(const Intercepted& call) {
  const RecordedCall recorded(call.name, library().world, CallClass::other);
  return call.pass_on();
}

// Chooses at a function's first call where all its calls go. `Form` describes the function.
template <class Form, class... Words>
class Dispatch {
 public:
  [[gnu::always_inline]] static int call(Words... words) {
    return target_.load(std::memory_order_relaxed)(words...);
  }

 private:
  using Function = int (*)(Words...);

  static Function next() {
    static const auto found = reinterpret_cast<Function>(find_function(Form::kSymbol));
    return found;
  }

  static bool is_timed() {
    constexpr std::string_view kName = Form::kName;
    return (kName.starts_with("MPI_Wait") || kName.starts_with("MPI_Test")) && times_requests();
  }

  static int first_call(Words... words) {
    if (next() == nullptr) return MPI_ERR_UNSUPPORTED_OPERATION;
    // Recording may start later than this call, so the setting is what decides.
    const bool may_record = std::getenv("FI_SHARP_TRACE") != nullptr;  // NOLINT(*-mt-unsafe)
    target_.store(may_record || is_timed() ? traced_call : next(), std::memory_order_relaxed);
    return call(words...);
  }

  // Recording never starts under an MPI of another ABI, whose arguments could not be read.
  static int traced_call(Words... words) {
    const auto pass_on = [&] { return next()(words...); };
    // Inside a recorded call, the PMPI_ form is a tool's or MPI's own way of carrying it out.
    const bool is_inner = Form::kSymbol[0] == 'P' && RecordedCall::is_open_on_this_thread();
    if (!(Recording::is_on() || is_timed()) || is_inner) return pass_on();
    const std::array<Word, sizeof...(Words)> arguments{words...};
    return Form::kHandler({Form::kName, arguments, std::ref(pass_on)});
  }

  static inline constinit std::atomic<Function> target_ = first_call;
};

template <class Form, class... Words>
[[gnu::always_inline]] inline int dispatch(Words... words) {
  return Dispatch<Form, Words...>::call(words...);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming,bugprone-macro-parentheses)
#define SHARP_RECORDED_FORM(prefix, name, arity, ...)                   \
  namespace {                                                           \
  struct Form_##prefix##name {                                          \
    static constexpr const char* kSymbol = #prefix #name;               \
    static constexpr const char* kName = "MPI_" #name;                  \
    static constexpr int (*kHandler)(const Intercepted&) = __VA_ARGS__; \
  };                                                                    \
  }                                                                     \
  SHARP_EXPORT(prefix##name, arity) {                                   \
    return dispatch<Form_##prefix##name>(SHARP_ARGUMENTS_##arity());    \
  }
#define SHARP_RECORDED(name, arity, ...)              \
  SHARP_RECORDED_FORM(MPI_, name, arity, __VA_ARGS__) \
  SHARP_RECORDED_FORM(PMPI_, name, arity, __VA_ARGS__)

#define SHARP_RECORDED_SENDS(blocking, immediate, suffix, Count) \
  SHARP_RECORDED(blocking##suffix, 6, record_send<Count>)        \
  SHARP_RECORDED(immediate##suffix, 7, track_send<Count>)        \
  SHARP_RECORDED(blocking##_init##suffix, 7, track_send<Count>)
#define SHARP_RECORDED_TRANSFERS(suffix, Count)                      \
  SHARP_RECORDED_SENDS(Send, Isend, suffix, Count)                   \
  SHARP_RECORDED_SENDS(Ssend, Issend, suffix, Count)                 \
  SHARP_RECORDED_SENDS(Bsend, Ibsend, suffix, Count)                 \
  SHARP_RECORDED_SENDS(Rsend, Irsend, suffix, Count)                 \
  SHARP_RECORDED(Recv##suffix, 7, record_receive<Count>)             \
  SHARP_RECORDED(Irecv##suffix, 7, track_receive<Count>)             \
  SHARP_RECORDED(Recv_init##suffix, 7, track_receive<Count>)         \
  SHARP_RECORDED(Mrecv##suffix, 5, record_matched_receive<Count>)    \
  SHARP_RECORDED(Imrecv##suffix, 5, track_matched_receive<Count>)    \
  SHARP_RECORDED(Sendrecv##suffix, 12, record_exchange<Count, 5, 8>) \
  SHARP_RECORDED(Sendrecv_replace##suffix, 9, record_exchange<Count, 0, 5>)

SHARP_RECORDED_TRANSFERS(, int)
// Open MPI lacks these before release 6. Defining them would mislead programs that probe for them.
#ifndef OPEN_MPI
SHARP_RECORDED_TRANSFERS(_c, MPI_Count)
#endif

SHARP_RECORDED(Probe, 4, record_probe)
SHARP_RECORDED(Mprobe, 5, record_matching_probe)
SHARP_RECORDED(Wait, 2, complete_one<true>)
SHARP_RECORDED(Waitall, 3, complete_array<true>)
SHARP_RECORDED(Waitany, 4, complete_array<true>)
SHARP_RECORDED(Waitsome, 5, complete_array<true>)
SHARP_RECORDED(Test, 3, complete_one<false>)
SHARP_RECORDED(Testall, 4, complete_array<false>)
SHARP_RECORDED(Testany, 5, complete_array<false>)
SHARP_RECORDED(Testsome, 5, complete_array<false>)
SHARP_RECORDED(Finalize, 0, record_finalize)
// NOLINTEND(readability-identifier-naming,bugprone-macro-parentheses)

}  // namespace sharp::mpi
