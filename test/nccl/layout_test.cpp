// The figures are sizeof and offsetof in the headers of NCCL 2.30.7, on x86-64.

#include <vector>

#include "nccl/abi.hpp"
#include "support/catch.hpp"

namespace sharp::nccl {
namespace {

using Offsets = std::vector<std::size_t>;

// Of the fields that the version has, and then the size of the whole.
template <class Struct, class... Fields>
Offsets offsets_of(Fields Struct::*... fields) {
  static const Struct object{};
  Offsets offsets;
  const auto add = [&]<class Field>(const Field& field) {
    if (std::is_empty_v<Field>) return;
    offsets.push_back(static_cast<std::size_t>(reinterpret_cast<const char*>(&field) -
                                               reinterpret_cast<const char*>(&object)));
  };
  (add(object.*fields), ...);
  offsets.push_back(sizeof object);
  return offsets;
}

// Of a table that has only pointers.
Offsets words_up_to(std::size_t size) {
  Offsets offsets;
  for (std::size_t offset = 0; offset <= size; offset += 8) offsets.push_back(offset);
  return offsets;
}

template <int Version>
void check_layout(const Offsets& properties, std::size_t net_size, std::size_t collnet_size) {
  CAPTURE(Version);
  using P = Properties<Version>;
  CHECK(offsets_of(&P::name, &P::pci_path, &P::guid, &P::pointer_kinds, &P::registration_is_global,
                   &P::forces_flush, &P::megabits, &P::port, &P::latency, &P::max_connections,
                   &P::max_grouped_receives, &P::offload_kind, &P::offload_version, &P::parts,
                   &P::max_message, &P::max_collective, &P::max_multi_request, &P::rail,
                   &P::plane) == properties);
  using N = Net<Version>;
  CHECK(offsets_of(&N::name, &N::init, &N::devices, &N::get_properties, &N::listen, &N::connect,
                   &N::accept, &N::register_memory, &N::register_dma_buf, &N::deregister_memory,
                   &N::send, &N::receive, &N::flush, &N::test, &N::close_sender, &N::close_receiver,
                   &N::close_listener, &N::get_device_region, &N::receive_consumed,
                   &N::make_virtual_device, &N::finalize,
                   &N::set_attributes) == words_up_to(net_size));
  using C = CollNet<Version>;
  CHECK(offsets_of(&C::name, &C::init, &C::devices, &C::get_properties, &C::listen, &C::connect,
                   &C::can_reduce, &C::register_memory, &C::register_dma_buf, &C::deregister_memory,
                   &C::allreduce, &C::allgather, &C::reduce_scatter, &C::flush, &C::test,
                   &C::close_group, &C::close_listener, &C::make_virtual_device,
                   &C::finalize) == words_up_to(collnet_size));
  using S = Piece<Version>;
  CHECK(offsets_of(&S::registration, &S::address, &S::size) == words_up_to(24));
}

TEST_CASE("the structures have NCCL's layouts") {
  const Offsets nine{0, 8, 16, 24, 28, 32, 36, 40, 44, 48, 52, 56, 60, 64, 88, 96, 104};
  check_layout<8>({0, 8, 16, 24, 28, 32, 36, 40, 44, 48, 52, 56, 64}, 152, 136);
  check_layout<9>(nine, 160, 144);
  check_layout<10>(nine, 160, 144);
  check_layout<11>({0, 8, 16, 24, 28, 32, 36, 40, 44, 48, 52, 56, 60, 64, 88, 96, 104, 112}, 176,
                   152);
  check_layout<12>(
      {0, 8, 16, 24, 28, 32, 36, 40, 44, 48, 52, 56, 60, 64, 104, 112, 120, 124, 126, 128}, 176,
      152);
}

}  // namespace
}  // namespace sharp::nccl
