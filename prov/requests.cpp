#include "prov/requests.hpp"

#include "engine/envelope.hpp"
#include "prov/entry.hpp"
#include "reduce/kernels.hpp"

namespace sharp::prov {
namespace {

// The 16-bit and 8-bit floats follow FI_UINT128, though only the headers of 2.x name them.
static_assert(static_cast<int>(DataType::float32) == FI_FLOAT &&
              static_cast<int>(DataType::uint128) == FI_UINT128);
static_assert(static_cast<int>(ReduceOp::min) == FI_MIN &&
              static_cast<int>(ReduceOp::bxor) == FI_BXOR);

// The largest address space there is.
constexpr std::size_t kMaxBytes = std::size_t{1} << 56;

bool is_known(fi_datatype datatype) {
  return static_cast<std::size_t>(datatype) < kDataTypes;
}

bool is_known(fi_op op) {
  return static_cast<std::size_t>(op) < kReduceOps;
}

Kernel find_kernel(fi_datatype datatype, fi_op op) {
  if (!is_known(datatype) || !is_known(op)) return nullptr;
  return kernels().find(static_cast<DataType>(datatype), static_cast<ReduceOp>(op));
}

[[noreturn, gnu::cold]] void refuse_reduction(fi_datatype datatype, fi_op op) {
  if (!is_known(datatype)) {
    refuse(FI_EOPNOTSUPP, "fi_allreduce: datatype {} cannot be reduced",
           static_cast<int>(datatype));
  }
  if (!is_known(op)) {
    refuse(FI_EOPNOTSUPP, "fi_allreduce: op {} is not a reduction; those are FI_MIN to FI_BXOR",
           static_cast<int>(op));
  }
  refuse(FI_EOPNOTSUPP, "fi_allreduce: {} has no meaning for {}", name(static_cast<ReduceOp>(op)),
         info(static_cast<DataType>(datatype)).name);
}

}  // namespace

Request make_allreduce(const void* input, void* output, std::size_t count, fi_datatype datatype,
                       fi_op op) {
  const Kernel kernel = find_kernel(datatype, op);
  if (kernel == nullptr) refuse_reduction(datatype, op);
  const Request request{{.collective = Collective::allreduce,
                         .type = static_cast<DataType>(datatype),
                         .op = static_cast<ReduceOp>(op),
                         .count = count},
                        static_cast<const std::byte*>(input),
                        static_cast<std::byte*>(output),
                        kernel};
  if (count > kMaxBytes || request.bytes() > kMaxBytes) {
    refuse(FI_EMSGSIZE, "fi_allreduce: a count of {} {} is more than memory can hold", count,
           info(request.type).name);
  }
  if (count == 0) return request;

  require_argument(input, "fi_allreduce", "buf");
  require_argument(output, "fi_allreduce", "result");
  const auto from = reinterpret_cast<std::uintptr_t>(input);
  const auto to = reinterpret_cast<std::uintptr_t>(output);
  if (from != to && (from < to ? to - from : from - to) < request.bytes()) {
    refuse(FI_EINVAL,
           "fi_allreduce: buf and result overlap; for a reduction in place, make them equal");
  }
  return request;
}

void check_collective_flags(std::uint64_t flags, const char* call) {
  // A completion means that the result is here and the buffers are free, which meets all of these.
  constexpr std::uint64_t kAccepted = FI_COMPLETION | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE |
                                      FI_DELIVERY_COMPLETE | FI_MORE | FI_COLLECTIVE | FI_SEND |
                                      FI_RECV;
  if ((flags & ~kAccepted) != 0) {
    refuse(FI_EBADFLAGS, "{}: flags {:#x} are not supported", call, flags & ~kAccepted);
  }
}

int query_collective(fid_domain* /*domain*/, fi_collective_op coll, fi_collective_attr* attr,
                     std::uint64_t flags) {
  require_argument(attr, "fi_query_collective", "attr");
  if (attr->mode != 0) refuse(FI_EINVAL, "fi_query_collective: mode is reserved and must be 0");
  if (flags != 0) refuse(FI_EBADFLAGS, "fi_query_collective: flags {:#x} are not supported", flags);

  if (coll == FI_BARRIER) {
    attr->datatype_attr = {.count = 0, .size = 0};
  } else if (coll == FI_ALLREDUCE && find_kernel(attr->datatype, attr->op) != nullptr) {
    const std::size_t size = info(static_cast<DataType>(attr->datatype)).size;
    attr->datatype_attr = {.count = kMaxBytes / size, .size = size};
  } else {
    return -FI_EOPNOTSUPP;
  }
  attr->max_members = kMaxMembers;
  return 0;
}

}  // namespace sharp::prov
