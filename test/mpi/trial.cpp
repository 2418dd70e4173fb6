#include "trial.hpp"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "cuda_stand_in.hpp"

namespace sharp::test {
namespace {

constexpr MPI_Aint kGuard = 32;

unsigned scramble(unsigned value) {
  value = (value ^ value >> 15) * 0x9e3779b1U;
  return value ^ value >> 13;
}

// Where MPI itself will run the call, it is spared what some libraries get wrong.
Shape avoid_defects(Shape shape, Form form, MPI_Comm comm) {
#ifndef OPEN_MPI
  // The twin too: for an op that does not commute, MPICH takes the true extent for the extent.
  if (shape.kind == Kind::reduce_scatter || shape.kind == Kind::reduce_scatter_block) {
    MPI_Aint first = 0;
    MPI_Aint span = 0;
    MPI_Type_get_true_extent(shape.in.type, &first, &span);
    if (shape.element == nullptr && span != extent_of(shape.in.type)) shape.in = {};
  }
#endif
  if (is_taken(form, comm)) return shape;
  // On one rank, several of them mistake displacements.
  if (size_of(comm) == 1) return {.kind = shape.kind, .units = shape.units};
#ifdef OPEN_MPI
  // A rank of Open MPI 4 that has no share in a request loses step with the others.
  if (form != Form::blocking) shape.parts = Parts::equal;
#endif
  // MPICH and Intel MPI crash on some calls from MPI_BOTTOM.
  if (reduces(shape.kind) || shape.kind == Kind::gather || shape.kind == Kind::scatter) {
    shape.from_bottom = false;
  }
  // Their persistent gathers and scatters fail, or keep the data that they first saw.
  if (sound_form(form) != form && shape.kind > Kind::bcast && shape.kind <= Kind::allgatherv) {
    shape.kind = Kind::bcast;
  }
  // Their requests for an alltoallw in place mistake a datatype with gaps.
  if (form != Form::blocking && shape.kind == Kind::alltoallw && shape.in_place) {
    shape.by_peer = {};
    shape.in = {};
    shape.from_bottom = false;
  }
  return shape;
}

}  // namespace

Trial::Trial(MPI_Comm comm, const Shape& shape, Form form)
    : shape_(avoid_defects(shape, form, comm)),
      rank_(rank_in(comm)),
      size_(size_of(comm)),
      random_(shape.seed * 1000 + static_cast<unsigned>(rank_)),
      form_(form),
      ours_{.kind = shape_.kind, .comm = comm, .op = shape_.op, .root = shape_.root % size_},
      twin_(ours_) {
  if (reduces(shape.kind)) {
    describe_reduction();
  } else {
    describe_movement();
  }
  twin_ = ours_;
  bind(&Call::send, send_, shape_.send_memory);
  bind(&Call::receive, receive_, shape_.receive_memory);
  refill();
}

Trial::~Trial() {
  for (MPI_Datatype& type : absolute_types_) MPI_Type_free(&type);
}

// All ranks work out the same sizes. An exchange in place needs them the same in both directions.
int Trial::units_between(int from, int to) const {
  if (shape_.in_place && from > to) std::swap(from, to);
  const unsigned draw = scramble(scramble(shape_.seed + 1) + static_cast<unsigned>(from * 64 + to));
  const bool is_chosen = to == static_cast<int>(shape_.seed) % size_ && from == 0;
  switch (shape_.parts) {
    case Parts::equal: return shape_.units;
    case Parts::uneven: return static_cast<int>(draw % static_cast<unsigned>(shape_.units + 1));
    case Parts::some_empty: return draw % 2 == 0 ? 0 : shape_.units;
    case Parts::one_long: return is_chosen ? shape_.units : static_cast<int>(draw % 2);
    default: return is_chosen ? shape_.units : 0;
  }
}

void Trial::describe_vector(Side& side, Buffer& buffer, Layout layout, const Units& units) {
  const bool has_bytes = shape_.kind == Kind::alltoallw;
  const bool has_own_types = has_bytes && !shape_.by_peer.empty();
  std::vector<int> order(static_cast<std::size_t>(size_));
  std::iota(order.begin(), order.end(), 0);
  if (shape_.is_scattered) std::ranges::shuffle(order, random_);

  buffer.parts.resize(order.size());
  MPI_Aint end = 0;
  for (const int peer : order) {
    const Layout own =
        has_own_types ? nth(shape_.by_peer, static_cast<int>(random_() % 99)) : layout;
    MPI_Aint lower = 0;
    MPI_Aint extent = 0;
    MPI_Type_get_extent(own.type, &lower, &extent);
    if (shape_.is_scattered) end += extent * static_cast<MPI_Aint>(random_() % 3);
    const int count = units(peer) * own.count;
    buffer.parts[static_cast<std::size_t>(peer)] = {has_bytes ? end - lower : end, count, own.type};
    end += count * extent;
  }

  const MPI_Aint step = has_bytes ? MPI_Aint{sizeof(int)} : extent_of(layout.type);
  for (Buffer::Part& part : buffer.parts) {
    if (shape_.is_scattered) {
      // The displacement of an empty part means nothing, and so may lie inside another part.
      part.offset = part.count == 0 ? step : part.offset - end / step / 2 * step;
    }
    side.add_part(part.count, static_cast<int>(part.offset / (has_bytes ? 1 : step)), part.type);
  }
  side.type = layout.type;
}

// `has_many` says that the buffer has a part for each rank.
void Trial::describe_side(bool sends, bool has_many) {
  Side& side = sends ? ours_.send : ours_.receive;
  Buffer& buffer = sends ? send_ : receive_;
  const Layout layout = sends ? shape_.out : shape_.in;
  const bool is_vector = shape_.kind >= Kind::allgatherv;
  const Units units = [&](int peer) {
    if (!exchanges(shape_.kind)) return units_between(0, peer);
    return sends ? units_between(rank_, peer) : units_between(peer, rank_);
  };
  if (is_vector && has_many) return describe_vector(side, buffer, layout, units);
  side.count = (is_vector ? units(rank_) : shape_.units) * layout.count;
  side.type = layout.type;
  buffer.parts.push_back({0, side.count * (has_many ? size_ : 1), layout.type});
}

void Trial::describe_movement() {
  const Kind kind = shape_.kind;
  if (kind == Kind::barrier) return;
  const bool is_root = rank_ == ours_.root;
  const bool gathers = kind == Kind::gather || kind == Kind::gatherv;
  const bool scatters = kind == Kind::scatter || kind == Kind::scatterv;

  if (shape_.in_place && !scatters && (is_root || !gathers)) {
    ours_.send.address = MPI_IN_PLACE;
  } else if (kind != Kind::bcast && (is_root || !scatters)) {
    describe_side(true, scatters || exchanges(kind));
  }
  if (shape_.in_place && scatters && is_root) {
    ours_.receive.address = MPI_IN_PLACE;
  } else if (is_root || !gathers) {
    describe_side(false, !scatters && kind != Kind::bcast);
  }
}

void Trial::describe_reduction() {
  const Layout layout = shape_.in;
  Side& side = ours_.receive;
  side.type = layout.type;
  side.count = shape_.units * layout.count;
  int inputs = shape_.kind == Kind::reduce_scatter_block ? side.count * size_ : side.count;
  int outputs = side.count;
  if (shape_.kind == Kind::reduce_scatter) {
    for (int peer = 0; peer < size_; ++peer) {
      side.add_part(units_between(0, peer) * layout.count, 0, layout.type);
    }
    inputs = std::reduce(side.narrow.counts.begin(), side.narrow.counts.end());
    outputs = nth(side.narrow.counts, rank_);
  }

  const bool receives = shape_.kind != Kind::reduce || rank_ == ours_.root;
  if (shape_.in_place && receives) {
    ours_.send.address = MPI_IN_PLACE;
    receive_.parts.push_back({0, inputs, layout.type});
    MPI_Aint lower = 0;
    MPI_Aint extent = 0;
    MPI_Type_get_extent(layout.type, &lower, &extent);
    result_end_ = lower + outputs * extent;
  } else {
    // Two buffers share the datatype, which cannot hold the addresses of both.
    shape_.from_bottom = false;
    send_.parts.push_back({0, inputs, layout.type});
    if (receives) receive_.parts.push_back({0, outputs, layout.type});
  }
}

void Trial::Buffer::allocate() {
  MPI_Aint highest = 0;
  for (const Part& part : parts) {
    MPI_Aint first = 0;
    MPI_Aint span = 0;
    MPI_Type_get_true_extent(part.type, &first, &span);
    lowest = std::min(lowest, part.offset + first);
    highest = std::max(highest, part.offset + first + span + part.count * extent_of(part.type));
  }
  lowest = (lowest - kGuard) / 16 * 16;  // That keeps the origin aligned for any type.
  before = ours = twins =
      std::vector<std::byte>(static_cast<std::size_t>(highest + kGuard - lowest));
}

void Trial::bind(Side Call::* side, Buffer& buffer, cuda::Memory memory) {
  if (buffer.parts.empty()) return;
  buffer.allocate();
  (twin_.*side).address = buffer.origin(buffer.twins);
  Side& own = ours_.*side;
  own.address = buffer.origin(buffer.ours);
  if (memory != cuda::Memory::host) {
    const void* data = buffer.of_cuda.emplace(memory, buffer.ours.size()).data();
    if (shape_.is_handed_back) cuda::stand_in().expose(data);
    own.address = displaced(data, -buffer.lowest);
  }
  if (!shape_.from_bottom) return;
  own.type = at_address(own.type, own.address);
  if (reduces(shape_.kind)) teach_user_ops(own.type);
  for (MPI_Datatype& type : own.types) type = at_address(type, own.address);
  own.address = MPI_BOTTOM;
}

MPI_Datatype Trial::at_address(MPI_Datatype type, const void* address) {
  MPI_Aint displacement = 0;
  MPI_Get_address(address, &displacement);
  MPI_Datatype& absolute = absolute_types_.emplace_back();
  MPI_Type_create_hindexed_block(1, 1, &displacement, type, &absolute);
  MPI_Type_commit(&absolute);
  return absolute;
}

void Trial::fill(Buffer& buffer) {
  // A short period that divides no size is as good as fresh numbers, and quicker.
  constexpr std::size_t kPeriod = 251;
  std::vector<std::byte>& bytes = buffer.before;
  for (std::size_t i = 0; i < std::min(kPeriod, bytes.size()); ++i) {
    bytes[i] = static_cast<std::byte>(random_());
  }
  for (std::size_t done = kPeriod; done < bytes.size(); done *= 2) {
    std::memcpy(&bytes[done], bytes.data(), std::min(done, bytes.size() - done));
  }
  if (shape_.element != nullptr && !buffer.parts.empty()) {
    const MPI_Aint extent = extent_of(shape_.element->type);
    std::byte* const first = buffer.origin(bytes);
    auto draw = static_cast<unsigned>(random_());
    for (int i = 0; i < buffer.parts[0].count; ++i) {
      shape_.element->store(first + i * extent, scramble(++draw));
    }
  }
  std::ranges::copy(bytes, buffer.ours.begin());
  std::ranges::copy(bytes, buffer.twins.begin());
  if (buffer.of_cuda) buffer.of_cuda->write(bytes.data());
}

void Trial::refill() {
  fill(send_);
  fill(receive_);
  require(call_twin(twin_) == MPI_SUCCESS, what());
}

MPI_Request Trial::call() {
  MPI_Request request = MPI_REQUEST_NULL;
  require(call_mpi(ours_, form_, &request, shape_.is_wide) == MPI_SUCCESS, what());
  if (form_ != Form::persistent) expect_start();
  return request;
}

MPI_Request Trial::start() {
  MPI_Request request = call();
  if (form_ == Form::persistent) {
    require(MPI_Start(&request) == MPI_SUCCESS, what());
    expect_start();
  }
  return request;
}

void Trial::clear_undefined(std::vector<std::byte>& result) const {
  if (!reduces(shape_.kind) || result.empty()) return;
  std::byte* const origin = receive_.origin(result);
  std::byte* const end = result.data() + result.size() - kGuard;
  const bool scatters =
      shape_.kind == Kind::reduce_scatter || shape_.kind == Kind::reduce_scatter_block;
  if (scatters && shape_.in_place) std::fill(origin + result_end_, end, std::byte{});

  // The processor neither reads nor keeps the last 6 of a long double's 16 bytes.
  if (shape_.element == nullptr || shape_.element->name.find("LONG_DOUBLE") == std::string::npos) {
    return;
  }
  const MPI_Aint stride = shape_.element->type == MPI_LONG_DOUBLE_INT ? 32 : 16;
  for (std::byte* at = origin; at + 16 <= end; at += stride) std::fill_n(at + 10, 6, std::byte{});
}

void Trial::check() {
  for (Buffer* buffer : {&send_, &receive_}) {
    if (buffer->of_cuda) buffer->of_cuda->read(buffer->ours.data());
  }
  // std::vector's own comparison goes byte by byte in an unoptimised build.
  const auto require_same = [&](const std::vector<std::byte>& got,
                                const std::vector<std::byte>& wanted, const Buffer& buffer,
                                const char* name) {
    if (got.empty() || std::memcmp(got.data(), wanted.data(), got.size()) == 0) return;
    const MPI_Aint at = std::ranges::mismatch(got, wanted).in1 - got.begin() + buffer.lowest;
    require(false, what() + ": the " + name + " buffer is wrong at byte " + std::to_string(at));
  };
  require_same(send_.ours, send_.before, send_, "send");
  if (shape_.kind == Kind::exscan && rank_ == 0) {
    // There is no result. The standard protects only an input in place.
    if (!shape_.in_place) return;
    receive_.twins = receive_.before;
  }
  clear_undefined(receive_.ours);
  clear_undefined(receive_.twins);
  require_same(receive_.ours, receive_.twins, receive_, "receive");
}

std::string Trial::what() const {
  using std::to_string;
  return name_of(shape_.kind, form_) + (shape_.is_wide ? " (wide)" : "") + " of " +
         to_string(shape_.units) + " " +
         (shape_.element != nullptr ? shape_.element->name : "units") +
         (shape_.in_place ? ", in place" : "") + (shape_.is_scattered ? ", scattered" : "") +
         (shape_.from_bottom ? ", from MPI_BOTTOM" : "") + ", parts " +
         to_string(static_cast<int>(shape_.parts)) + ", root " + to_string(ours_.root) + ", seed " +
         to_string(shape_.seed) + ", on rank " + to_string(rank_) + " of " + to_string(size_);
}

void finish(MPI_Request& request) {
  // NOLINTNEXTLINE(*-MPI-Checker): it cannot see the call.
  require(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
  if (request != MPI_REQUEST_NULL) require(MPI_Request_free(&request) == MPI_SUCCESS);
  require(request == MPI_REQUEST_NULL);
}

void compare(MPI_Comm comm, const Shape& shape, Form form) {
  Trial trial(comm, shape, form);
  MPI_Request request = trial.start();
  if (form == Form::persistent) {
    require(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS && request != MPI_REQUEST_NULL);
    trial.check();
    trial.refill();
    require(MPI_Start(&request) == MPI_SUCCESS);
    trial.expect_start();
  }
  finish(request);
  trial.check();
}

void for_each_communicator(const std::function<void(MPI_Comm)>& test) {
  const int rank = rank_in(MPI_COMM_WORLD);
  test(MPI_COMM_WORLD);
  MPI_Comm split{};
  const bool is_out = rank == 1 && size_of(MPI_COMM_WORLD) > 2;
  MPI_Comm_split(MPI_COMM_WORLD, is_out ? MPI_UNDEFINED : 0, -rank, &split);
  if (is_out) return;
  test(split);
  MPI_Comm_free(&split);
}

}  // namespace sharp::test
