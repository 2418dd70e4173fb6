// The tables that NCCL looks for, in each version of its interface.

#include <climits>
#include <tuple>
#include <utility>

#include "base/digest.hpp"
#include "base/immortal.hpp"
#include "nccl/accept_thread.hpp"
#include "nccl/connection.hpp"
#include "nccl/group.hpp"

namespace sharp::nccl {
namespace {

// The largest power of two that `test` can report in an int.
constexpr std::size_t kLongest = std::size_t{1} << 30;

// From version 11, each of NCCL's communicators has a context, and finalizes it.
struct Shared {
  Endpoints endpoints;
  std::atomic<int> contexts = 0;
};

Result init(Logger write) {
  logger() = write;
  return guarded(devices);
}

Result init_context(void** context, Logger write) {
  const Result result = init(write);
  if (result != Result::success) return result;
  *context = &immortal<Shared>();
  ++immortal<Shared>().contexts;
  return result;
}

// NCCL 2.28 also finalizes a plugin whose `init` has failed, and that has made no context.
Result finalize(void* context) {
  if (context == nullptr) return Result::success;
  return guarded([] {
    if (--immortal<Shared>().contexts == 0) immortal<Shared>().endpoints.clear();
  });
}

Result count_devices(int* count) {
  return guarded([&] { *count = static_cast<int>(devices().size()); });
}

template <int Version>
Result get_properties(int index, Properties<Version>* properties) {
  return guarded([&] {
    const Device& device = device_at(index);
    *properties = {.name = device.name.c_str(),
                   .pci_path = device.pci_path.empty() ? nullptr : device.pci_path.c_str(),
                   .guid = Digest().add(device.name).value(),
                   .pointer_kinds = kHostPointer,
                   .megabits = device.megabits,
                   .max_connections = 65536,
                   .max_grouped_receives = 1};
    if constexpr (Version >= 9) {
      properties->parts = {1, {index}};
      properties->max_message = properties->max_collective = kLongest;
    }
    if constexpr (Version >= 11) properties->max_multi_request = 1;
    if constexpr (Version >= 12) properties->rail = properties->plane = -1;  // Unknown.
  });
}

void require_host_memory(int kind) {
  require(kind == kHostPointer, "only host memory can be registered");
}

// A negative int converts to a huge size, and is refused too.
std::size_t checked_size(auto size) {
  require(static_cast<std::size_t>(size) <= INT_MAX, "a transfer is longer than 2 GiB");
  return static_cast<std::size_t>(size);
}

// Stores what `call` returns, or null if it throws.
Result produce(void** out, auto call) {
  *out = nullptr;
  return guarded([&] { *out = call(); });
}

// `Owner` is the member of a request that points to its connection or group.
template <class Request, auto Owner>
Result test(void* pointer, int* done, int* size) {
  *done = 0;
  auto& request = *static_cast<Request*>(pointer);
  return guarded([&] {
    const std::optional<std::size_t> outcome = (request.*Owner)->test(request);
    *done = outcome ? 1 : 0;
    if (outcome && size != nullptr) *size = static_cast<int>(*outcome);
  });
}

template <class Object>
Result destroy(void* object) {
  delete static_cast<Object*>(object);
  return Result::success;
}

// The request comes last in every version. From 10, a profiler's handle comes before it.
void** last_of(auto... arguments) {
  return std::get<sizeof...(arguments) - 1>(std::tuple(arguments...));
}

// The entries that the net and CollNet plugins share.
template <template <int> class Table, int Version, auto OpenListener>
constexpr Table<Version> make_common_table() {
  Table<Version> table{};
  table.name = "sharp";
  table.devices = count_devices;
  table.get_properties = get_properties<Version>;
  table.flush = [](auto... arguments) {
    *last_of(arguments...) = nullptr;  // Host memory needs none.
    return Result::success;
  };
  if constexpr (Version >= 11) {
    table.init = [](void** context, auto... rest) {
      return init_context(context, std::get<Logger>(std::tuple(rest...)));
    };
    table.listen = [](void*, auto... rest) { return OpenListener(rest...); };
    table.finalize = finalize;
  } else {
    table.init = [](Logger write, auto...) { return init(write); };
    table.listen = OpenListener;
  }
  return table;
}

namespace net {

Result listen(int device, void* handle, void** listener) {
  return guarded([&] {
    require(handle != nullptr, "a handle is null");
    auto* made =
        new AttendedListener(immortal<Shared>().endpoints.for_listening(device_at(device)));
    made->get().handle().write(handle);
    *listener = made;
  });
}

Result connect(int device, void* place, void** sender, void** /*offload*/) {
  *sender = nullptr;
  return guarded([&] {
    Handle handle = Handle::read(place);
    std::unique_ptr<Sender> pending(static_cast<Sender*>(std::exchange(handle.pending, nullptr)));
    handle.write(place);
    if (!pending) {
      pending = Sender::connect(immortal<Shared>().endpoints, device_at(device), handle);
    }
    if (pending->is_connected()) {
      *sender = static_cast<Connection*>(pending.release());
    } else {
      handle.pending = pending.release();
    }
    handle.write(place);
  });
}

Result accept(void* listener, void** receiver, void** /*offload*/) {
  return produce(receiver, [&] {
    return static_cast<Connection*>(
        static_cast<AttendedListener*>(listener)->get().accept().release());
  });
}

template <class Side>
Side& side_of(void* connection) {
  return static_cast<Side&>(*static_cast<Connection*>(connection));
}

// The inner provider registers memory itself, so a region here is only a unique number.
Result register_memory(void* /*comm*/, void* /*data*/, std::size_t /*size*/, int kind,
                       void** region) {
  static constinit std::atomic<std::uintptr_t> last = 0;
  *region = reinterpret_cast<void*>(++last);
  return guarded([&] { require_host_memory(kind); });
}

Result deregister_memory(void* connection, void* region) {
  static_cast<Connection*>(connection)->release(region);
  return Result::success;
}

// With one buffer to a receive, NCCL has no use for tags.
Result send(void* sender, void* data, auto size, int /*tag*/, void* region, auto... rest) {
  return produce(last_of(rest...), [&] {
    return side_of<Sender>(sender).send({static_cast<const std::byte*>(data), checked_size(size)},
                                        region);
  });
}

Result receive(void* receiver, int count, void** data, auto* sizes, int* /*tags*/, void** regions,
               auto... rest) {
  return produce(last_of(rest...), [&] {
    require(count == 1, "a receive takes one buffer");
    return side_of<Receiver>(receiver).receive(
        {static_cast<std::byte*>(*data), checked_size(*sizes)},
        regions != nullptr ? *regions : nullptr);
  });
}

template <int Version>
constexpr Net<Version> make_table() {
  auto table = make_common_table<Net, Version, listen>();
  table.accept = accept;
  table.register_memory = register_memory;
  table.deregister_memory = deregister_memory;
  table.send = send;
  table.receive = receive;
  table.test = test<Transfer, &Transfer::connection>;
  table.close_sender = destroy<Connection>;
  table.close_receiver = destroy<Connection>;
  table.close_listener = destroy<AttendedListener>;
  if constexpr (Version >= 11) {
    table.connect = [](void*, auto... rest) { return connect(rest...); };
    table.set_attributes = [](void*, void*) { return Result::success; };
  } else if constexpr (Version == 10) {
    table.connect = [](int device, void*, auto... rest) { return connect(device, rest...); };
  } else {
    table.connect = connect;
  }
  return table;
}

}  // namespace net

namespace collnet {

using Listener = std::shared_ptr<Member>;

Result listen(int device, void* handle, void** listener) {
  return guarded([&] {
    require(handle != nullptr, "a handle is null");
    const auto member = std::make_shared<Member>(device_at(device));
    Handle{.address = Address::of(member->client)}.write(handle);
    *listener = new Listener(member);
  });
}

Result connect(void** handles, int ranks, int rank, void* listener, void** group) {
  return produce(group, [&] {
    require(rank >= 0 && rank < ranks, "the rank is not one of the group's");
    return new Group(*static_cast<Listener*>(listener), {handles, static_cast<std::size_t>(ranks)},
                     static_cast<std::size_t>(rank));
  });
}

Result register_memory(void* group, void* data, std::size_t size, int kind, void** region) {
  return guarded([&] {
    require_host_memory(kind);
    *region = static_cast<Group*>(group)->register_memory({static_cast<std::byte*>(data), size});
  });
}

Reduction reduction_of(DataType type, ReduceOp op) {
  const std::optional<Reduction> reduction = Reduction::of(type, op);
  require(reduction.has_value(), "the type or the operation is not supported");
  return *reduction;
}

template <int Version>
Pieces pieces_of(int count, const Piece<Version>* given) {
  require(count >= 0, "a window has a negative number of pieces");
  Pieces pieces;
  for (const Piece<Version>& piece : std::span(given, static_cast<std::size_t>(count))) {
    pieces.emplace_back(static_cast<std::byte*>(piece.address), piece.size);
  }
  return pieces;
}

// Several pieces are staged, so the provider never touches them.
Regions regions_of(const void* own, int count, const auto* pieces) {
  return {own, count == 1 ? pieces->registration : nullptr};
}

template <int Version>
constexpr CollNet<Version> make_table() {
  auto table = make_common_table<CollNet, Version, listen>();
  table.connect = connect;
  table.can_reduce = [](DataType type, ReduceOp op, int* supported) {
    *supported = Reduction::of(type, op) ? 1 : 0;
    return Result::success;
  };
  table.register_memory = register_memory;
  table.deregister_memory = [](void* group, void* region) {
    return guarded([&] { static_cast<Group*>(group)->deregister_memory(region); });
  };
  table.allreduce = [](void* group, void* input, void* output, Size<Version> count, DataType type,
                       ReduceOp op, void* input_region, void* output_region, void** request) {
    return produce(request, [&] {
      return static_cast<Group*>(group)->allreduce(input, output, checked_size(count),
                                                   reduction_of(type, op),
                                                   {input_region, output_region});
    });
  };
  table.allgather = [](void* group, void* input, int count, Piece<Version>* outputs,
                       std::size_t section, std::size_t offset, std::size_t size, void* region,
                       void** request) {
    return produce(request, [&] {
      return static_cast<Group*>(group)->allgather(input, pieces_of(count, outputs),
                                                   {section, offset, size},
                                                   regions_of(region, count, outputs));
    });
  };
  table.reduce_scatter = [](void* group, int count, Piece<Version>* inputs, void* output,
                            std::size_t section, std::size_t offset, std::size_t size,
                            DataType type, ReduceOp op, void* region, void** request) {
    return produce(request, [&] {
      return static_cast<Group*>(group)->reduce_scatter(
          pieces_of(count, inputs), output, {section, offset, size}, reduction_of(type, op),
          regions_of(region, count, inputs));
    });
  };
  table.test = test<Collective, &Collective::group>;
  table.close_group = destroy<Group>;
  table.close_listener = destroy<Listener>;
  return table;
}

}  // namespace collnet
}  // namespace
}  // namespace sharp::nccl

// Not const: NCCL may write to a table that it has loaded.
// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables)
#define SHARP_EXPORT(version)                                                        \
  constinit auto ncclNetPlugin_v##version = sharp::nccl::net::make_table<version>(); \
  constinit auto ncclCollNetPlugin_v##version = sharp::nccl::collnet::make_table<version>()

extern "C" {
SHARP_EXPORT(8);
SHARP_EXPORT(9);
SHARP_EXPORT(10);
SHARP_EXPORT(11);
SHARP_EXPORT(12);
}
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)
