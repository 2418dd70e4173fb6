#include "prov/coll/requests.hpp"

#include <algorithm>
#include <array>

#include "engine/proto/envelope.hpp"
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

[[noreturn, gnu::cold]] void refuse_types(const CollectiveCall& call) {
  if (!is_known(call.datatype)) {
    refuse(FI_EOPNOTSUPP, "{}: datatype {} is not supported", call.name(),
           static_cast<int>(call.datatype));
  }
  if (!is_known(call.op)) {
    refuse(FI_EOPNOTSUPP, "{}: op {} is not a reduction; those are FI_MIN to FI_BXOR", call.name(),
           static_cast<int>(call.op));
  }
  refuse(FI_EOPNOTSUPP, "{}: {} has no meaning for {}", call.name(),
         name(static_cast<ReduceOp>(call.op)), info(static_cast<DataType>(call.datatype)).name);
}

void check_flags(const CollectiveCall& call) {
  // A completion means that the result is here and the buffers are free, which meets all of these.
  constexpr std::uint64_t kAccepted = FI_COMPLETION | FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE |
                                      FI_DELIVERY_COMPLETE | FI_MORE | FI_COLLECTIVE | FI_SEND |
                                      FI_RECV;
  if ((call.flags & ~kAccepted) != 0) {
    refuse(FI_EBADFLAGS, "{}: flags {:#x} are not supported", call.name(), call.flags & ~kAccepted);
  }
}

}  // namespace

const char* CollectiveCall::name_of(Collective collective) {
  static constexpr std::array<const char*, kCollectives> kNames{
      "fi_barrier",        "fi_broadcast", "fi_alltoall", "fi_allreduce", "fi_allgather",
      "fi_reduce_scatter", "fi_reduce",    "fi_scatter",  "fi_gather"};
  return kNames[index(collective)];
}

PreparedCollective check_call(const CollectiveCall& call, Rank rank, Rank size, Rank root) {
  if (call.flags != 0) check_flags(call);
  Arguments arguments{.collective = call.collective, .root = root, .count = call.count};
  Kernel kernel = nullptr;
  if (reduces(call.collective)) {
    kernel = find_kernel(call.datatype, call.op);
    if (kernel == nullptr) refuse_types(call);
    arguments.op = static_cast<ReduceOp>(call.op);
  }
  if (is_known(call.datatype)) {
    arguments.type = static_cast<DataType>(call.datatype);
  } else if (call.datatype != FI_VOID || call.count > 0) {
    refuse_types(call);
  }

  // By the root's buffers, so that all members refuse alike.
  const Sections largest = sections_of(call.collective, size, true);
  std::size_t total = 0;
  if (call.count > kMaxBytes ||
      __builtin_mul_overflow(arguments.bytes(), std::max(largest.input, largest.output), &total) ||
      total > kMaxBytes) {
    refuse(FI_EMSGSIZE, "{}: a count of {} {} is more than memory can hold", call.name(),
           call.count, info(arguments.type).name);
  }
  return {arguments, kernel, rank, size};
}

void require_buffers(const PreparedCollective& prepared, const void* input, const void* output) {
  const bool lacks_input = prepared.input_size > 0 && input == nullptr;
  if (lacks_input || (prepared.output_size > 0 && output == nullptr)) [[unlikely]] {
    refuse(FI_EINVAL, "{}: {} is null", CollectiveCall::name_of(prepared.collective),
           lacks_input || prepared.collective == Collective::broadcast ? "buf" : "result");
  }
}

Request bind_buffers(const PreparedCollective& prepared, const void* input, void* output) {
  require_buffers(prepared, input, output);
  const std::optional<Request> request = prepared.bind(input, output);
  if (!request) {
    refuse(FI_EINVAL, "{}: buf and result overlap; for a call in place, make them equal",
           CollectiveCall::name_of(prepared.collective));
  }
  return *request;
}

CollectiveCall call_of(const fi_msg_collective* message, const fi_ioc* results,
                       std::size_t result_count, std::uint64_t flags) {
  require_argument(message, "a collective", "msg");
  if (static_cast<std::size_t>(message->coll) >= kCollectives) {
    refuse(FI_EOPNOTSUPP, "there is no collective {}", static_cast<int>(message->coll));
  }
  if (message->iov_count > 1 || result_count > 1) {
    refuse(FI_EINVAL, "a collective takes one buffer and one result at most");
  }
  if (message->iov_count > 0) require_argument(message->msg_iov, "a collective", "msg_iov");
  if (result_count > 0) require_argument(results, "a collective", "resultv");

  CollectiveCall call{static_cast<Collective>(message->coll), message->coll_addr, flags,
                      message->context};
  if (call.collective == Collective::barrier) return call;
  const fi_ioc input = message->iov_count > 0 ? *message->msg_iov : fi_ioc{};
  const fi_ioc output =
      call.collective == Collective::broadcast || result_count == 0 ? fi_ioc{} : *results;
  call.input = input.addr;
  call.output = call.collective == Collective::broadcast ? input.addr : output.addr;
  call.count = message->iov_count > 0 ? input.count : output.count;
  call.datatype = message->datatype;
  call.op = message->op;
  call.root = message->root_addr;
  return call;
}

CollectiveCall call_of(const sharp_call& call) {
  if (static_cast<std::size_t>(call.coll) >= kCollectives) {
    refuse(FI_EOPNOTSUPP, "there is no collective {}", static_cast<int>(call.coll));
  }
  const auto collective = static_cast<Collective>(call.coll);
  if (collective == Collective::barrier) return {collective, call.coll_addr, 0, call.context};
  return {collective, call.coll_addr, 0,       call.context,  call.buf, call.result,
          call.count, call.datatype,  call.op, call.root_addr};
}

int query_collective(fid_domain* /*domain*/, fi_collective_op coll, fi_collective_attr* attr,
                     std::uint64_t flags) {
  require_argument(attr, "fi_query_collective", "attr");
  if (attr->mode != 0) refuse(FI_EINVAL, "fi_query_collective: mode is reserved and must be 0");
  if (flags != 0) refuse(FI_EBADFLAGS, "fi_query_collective: flags {:#x} are not supported", flags);

  if (static_cast<std::size_t>(coll) >= kCollectives) return -FI_EOPNOTSUPP;
  if (coll == FI_BARRIER) {
    attr->datatype_attr = {.count = 0, .size = 0};
  } else {
    const bool works = reduces(static_cast<Collective>(coll))
                           ? find_kernel(attr->datatype, attr->op) != nullptr
                           : is_known(attr->datatype);
    if (!works) return -FI_EOPNOTSUPP;
    const std::size_t size = info(static_cast<DataType>(attr->datatype)).size;
    const Sections most = sections_of(static_cast<Collective>(coll), kMaxMembers, true);
    attr->datatype_attr = {.count = kMaxBytes / size / std::max(most.input, most.output),
                           .size = size};
  }
  attr->max_members = kMaxMembers;
  return 0;
}

}  // namespace sharp::prov
