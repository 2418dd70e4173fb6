#include "mpi/operand.hpp"

#include <algorithm>
#include <cstdint>

namespace sharp::mpi {

void Operand::clear() {
  whole_ = {};
  by_rank_.clear();
  size_ = 0;
  is_predefined_ = is_run_ = true;
  is_staged_ = false;
}

bool Operand::set(std::size_t count, const Datatype& type) {
  whole_ = {.count = count, .type = type};
  return count_in(whole_);
}

bool Operand::add(const Part& part) {
  return count_in(by_rank_.emplace_back(part));
}

bool Operand::count_in(const Part& part) {
  is_predefined_ &= part.type.is_predefined;
  is_run_ &= part.type.is_run;
  std::size_t size = 0;
  return !__builtin_mul_overflow(part.count, part.type.size, &size) &&
         !__builtin_add_overflow(size_, size, &size_) && size_ <= PTRDIFF_MAX;
}

sharp_parts Operand::describe_parts() {
  sizes_.resize(by_rank_.size());
  offsets_.resize(by_rank_.size());
  std::ranges::transform(by_rank_, sizes_.begin(), &Part::size);
  std::ranges::transform(by_rank_, offsets_.begin(), &Part::offset);
  return {sizes_.data(), is_staged_ ? nullptr : offsets_.data()};
}

const void* Operand::first_byte() const {
  const Part& part = *std::ranges::find_if(parts(), &Part::size);
  return part.type.start_of(displaced(address_, part.offset));
}

void Operand::stage() {
  if (capacity_ < size_) {
    copy_ = allocate_storage(size_);
    capacity_ = size_;
  }
  is_staged_ = true;
}

void Operand::pack(MPI_Comm comm) const {
  std::byte* packed = copy_.get();
  for (const Part& part : parts()) {
    part.type.pack(displaced(address_, part.offset), part.count, packed, comm);
    packed += part.size();
  }
}

void Operand::unpack(MPI_Comm comm) const {
  void* address = const_cast<void*>(address_);  // NOLINT(*-const-cast): it is a receive buffer.
  const std::byte* packed = copy_.get();
  for (const Part& part : parts()) {
    part.type.unpack(packed, part.count, displaced(address, part.offset), comm);
    packed += part.size();
  }
}

}  // namespace sharp::mpi
