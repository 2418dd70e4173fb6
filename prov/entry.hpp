#pragma once

// Fills libfabric's tables of C function pointers from C++ functions. Each class of this folder
// derives from its fid_* structure, and its methods take the C call's arguments after the first.

#include <rdma/fabric.h>

#include <exception>
#include <mutex>
#include <type_traits>

#include "prov/errors.hpp"
#include "prov/ownership.hpp"

namespace sharp::prov {

template <class Body>
auto guarded(Body body) noexcept -> decltype(body()) {
  try {
    return body();
  } catch (const std::exception&) {
    return static_cast<decltype(body())>(report_exception());
  }
}

// The object behind a handle, given as its own type or as the `fid` that it starts with.
template <class Object, class Handle>
Object& object_of(Handle* handle) {
  if constexpr (std::is_same_v<Handle, fid>) {
    return static_cast<Object&>(*reinterpret_cast<typename Object::Handle*>(handle));
  } else {
    return static_cast<Object&>(*handle);
  }
}

// Method<&T::f>::call catches exceptions, and holds the lock that T::mutex() gives, if it has one.
template <auto Pointer>
struct Method {
  template <class Object, class Signature>
  static Object* class_of(Signature Object::*);

  template <class Result, class Handle, class... Args>
  static Result call(Handle* handle, Args... args) noexcept {
    return guarded([&]() -> Result {
      auto& object = object_of<std::remove_pointer_t<decltype(class_of(Pointer))>>(handle);
      if constexpr (requires { object.mutex(); }) {
        const std::scoped_lock lock(object.mutex());
        return (object.*Pointer)(args...);
      } else {
        return (object.*Pointer)(args...);
      }
    });
  }
};

template <auto Pointer>
struct Function;

template <class Result, class... Args, Result (*Pointer)(Args...)>
struct Function<Pointer> {
  static Result call(Args... args) noexcept {
    return guarded([&] { return Pointer(args...); });
  }
};

// Fits any slot of a table, and returns -FI_ENOSYS.
template <class Result, class... Args>
Result unsupported(Args... /*args*/) {
  return -FI_ENOSYS;
}

// Starts a table with its size. Slots that newer headers have added stay null, which libfabric
// tests for before it calls them.
template <class Table>
constexpr Table sized_table() {
  Table table{};
  table.size = sizeof table;
  return table;
}

// The one table that `Make` describes. libfabric's pointers to tables are not const.
template <auto Make>
auto* table_instance() {
  static constinit auto table = Make();
  return &table;
}

// Points `slot` at the one table that `fill` makes of a sized_table. It must capture nothing.
template <class Table, class Fill>
void set_table(Table*& slot, Fill /*fill*/) {
  static constinit Table table = [] {
    auto t = sized_table<Table>();
    Fill()(t);
    return t;
  }();
  slot = &table;
}

template <class Object>
int close_if_unused(fid* handle) {
  auto& object = object_of<Object>(handle);
  std::unique_lock<DomainLock> lock;
  if constexpr (requires { object.mutex(); }) lock = std::unique_lock(object.mutex());
  if constexpr (requires { object.require_unused(); }) object.require_unused();
  delete &object;
  return 0;
}

// Builds an object's fi_ops from whichever of close, bind, control and open_ops its class declares.
// A class needs its own close only for what close_if_unused and its destructor cannot do, and
// a static close_handle if its lock may go with it.
template <class Object>
constexpr fi_ops fid_table() {
  auto ops = sized_table<fi_ops>();
  ops.bind = unsupported;
  ops.control = unsupported;
  ops.ops_open = unsupported;
  if constexpr (requires { &Object::close_handle; }) {
    ops.close = Function<&Object::close_handle>::call;
  } else if constexpr (requires { &Object::close; }) {
    ops.close = Method<&Object::close>::call;
  } else {
    ops.close = Function<close_if_unused<Object>>::call;
  }
  if constexpr (requires { &Object::bind; }) ops.bind = Method<&Object::bind>::call;
  if constexpr (requires { &Object::control; }) ops.control = Method<&Object::control>::call;
  if constexpr (requires { &Object::open_ops; }) ops.ops_open = Function<&Object::open_ops>::call;
  return ops;
}

template <class Object>
fi_ops* fid_ops() {
  return table_instance<fid_table<Object>>();
}

// Whether a handle that the application passes as an argument is one of ours.
template <class Object>
bool is_a(const fid* handle) {
  return handle != nullptr && handle->ops == fid_ops<Object>();
}

template <class Pointer>
void require_argument(Pointer* pointer, const char* call, const char* name) {
  if (pointer == nullptr) refuse(FI_EINVAL, "{}: {} is null", call, name);
}

}  // namespace sharp::prov
