#include "mpi/operand.hpp"

#include <algorithm>
#include <cstdint>

#include "mpi/host_memory.hpp"

namespace sharp::mpi {

void Operand::clear() {
  whole_ = {};
  by_rank_.clear();
  size_ = 0;
  is_predefined_ = is_run_ = true;
  is_staged_ = is_on_device_ = false;
  device_copy_.reset();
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

const void* Operand::first_byte_at(const void* address) const {
  if (is_run_ && by_rank_.empty()) return address;
  const Part& part = *std::ranges::find_if(parts(), &Part::size);
  return part.type.start_of(displaced(address, part.offset));
}

bool Operand::is_surely_on_host(const void* address) const {
  return size_ == 0 || (address != MPI_BOTTOM && HostMemory::is_known(first_byte_at(address)));
}

[[gnu::noinline]] bool Operand::ask_driver(const void* address) const {
  if (GpuDrivers::cuda() == nullptr) return false;
  if (address != MPI_BOTTOM) return is_cuda_memory(first_byte_at(address));
  try {
    return find_cuda_memory(address, runs()) != nullptr;
  } catch (const std::exception&) {
    return true;  // allocate() meets the same failure, when the other ranks can be told.
  }
}

std::vector<Run> Operand::runs() const {
  std::vector<Run> all;
  std::size_t packed_offset = 0;
  for (const Part& part : parts()) {
    add_runs(all, part.type, part.count, part.offset, packed_offset);
    packed_offset += part.size();
  }
  return all;
}

void Operand::allocate() {
  if (!is_staged_) return;
  if (is_on_device_) {
    if (!device_copy_) device_copy_ = std::make_unique<DeviceCopy>(runs(), size_);
  } else if (capacity_ < size_) {
    copy_ = allocate_storage(size_);
    capacity_ = size_;
  }
}

void Operand::pack(MPI_Comm comm) const {
  if (device_copy_) return device_copy_->pack(address_);
  std::byte* packed = copy_.get();
  for (const Part& part : parts()) {
    part.type.pack(displaced(address_, part.offset), part.count, packed, comm);
    packed += part.size();
  }
}

void Operand::unpack(MPI_Comm comm) const {
  void* address = const_cast<void*>(address_);  // NOLINT(*-const-cast): it is a receive buffer.
  if (device_copy_) return device_copy_->unpack(address);
  const std::byte* packed = copy_.get();
  for (const Part& part : parts()) {
    part.type.unpack(packed, part.count, displaced(address, part.offset), comm);
    packed += part.size();
  }
}

}  // namespace sharp::mpi
