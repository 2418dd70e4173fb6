#include "prov/coll/requests.hpp"

#include <algorithm>
#include <array>

#include "base/digest.hpp"
#include "engine/proto/envelope.hpp"
#include "prov/entry.hpp"
#include "reduce/kernels.hpp"
#include "reduce/pair_kernels.hpp"

namespace sharp::prov {
namespace {

// The 16-bit and 8-bit floats follow FI_UINT128, though only the headers of 2.x name them.
static_assert(static_cast<int>(DataType::float32) == FI_FLOAT &&
              static_cast<int>(DataType::uint128) == FI_UINT128);
static_assert(static_cast<int>(ReduceOp::min) == FI_MIN &&
              static_cast<int>(ReduceOp::bxor) == FI_BXOR);
static_assert(code(Collective::allgatherv) == SHARP_ALLGATHERV &&
              code(Collective::exscan) == SHARP_EXSCAN);
static_assert(code(ReduceOp::minloc) == SHARP_MINLOC && code(ReduceOp::maxloc) == SHARP_MAXLOC &&
              code(ReduceOp::user_in_order) == SHARP_USER_OP);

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

// Sets the type and the op of `arguments` from those of libfabric, and returns the kernel, if any.
Kernel read_types(const CollectiveCall& call, Arguments& arguments) {
  Kernel kernel = nullptr;
  if (reduces(call.collective)) {
    kernel = find_kernel(call.datatype, call.op);
    if (kernel == nullptr) refuse_types(call);
    arguments.op = static_cast<ReduceOp>(call.op);
  }
  if (is_known(call.datatype)) {
    arguments.type = static_cast<DataType>(call.datatype);
  } else if (call.datatype != FI_VOID || call.count > 0 || has_parts(call.collective)) {
    refuse_types(call);
  }
  return kernel;
}

// By the root's buffers, so that all members refuse alike.
void check_size(const Arguments& call, Rank size) {
  const Sections largest = sections_of(call.collective, size, true);
  std::size_t total = 0;
  if (__builtin_mul_overflow(
          call.count, call.element_bytes() * std::max(largest.input, largest.output), &total) ||
      total > kMaxBytes) {
    refuse(FI_EMSGSIZE, "{}: a count of {} {} is more than memory can hold",
           CollectiveCall::name_of(call.collective), call.count, info(call.type).name);
  }
}

Kernel read_pair(const sharp_collective& call, const char* name, Arguments& arguments) {
  const bool is_alike = call.index_datatype != FI_INT32;
  if (call.op == SHARP_MINLOC) {
    arguments.op = is_alike ? ReduceOp::minloc_alike : ReduceOp::minloc;
  } else {
    arguments.op = is_alike ? ReduceOp::maxloc_alike : ReduceOp::maxloc;
  }
  PairKernel pair;
  if (is_known(call.datatype) && (!is_alike || call.index_datatype == call.datatype)) {
    arguments.type = static_cast<DataType>(call.datatype);
    pair = find_pair_kernel(arguments.type, arguments.op);
  }
  if (pair.kernel == nullptr) {
    refuse(FI_EOPNOTSUPP, "{}: there is no pair of datatype {} and index_datatype {}", name,
           static_cast<int>(call.datatype), static_cast<int>(call.index_datatype));
  }
  arguments.extent = pair.element_size;
  return pair.kernel;
}

void read_user_op(const sharp_user_op& op, const char* name, std::size_t largest,
                  Arguments& arguments) {
  require_argument(op.combine, name, "user_op.combine");
  if (op.element_size == 0) refuse(FI_EINVAL, "{}: user_op.element_size is 0", name);
  if (op.element_size > largest) {  // No warning, since MPI's own collective serves too.
    throw Declined(FI_EMSGSIZE,
                   "{}: an element of {} bytes is longer than this group's longest message, of {}",
                   name, op.element_size, largest);
  }
  arguments.op = op.is_commutative != 0 ? ReduceOp::user_commutative : ReduceOp::user_in_order;
  arguments.extent = static_cast<std::uint32_t>(op.element_size);
}

// Sets the type, the op and the extent of `arguments`, and returns the kernel, if any.
Kernel read_operation(const sharp_collective& call, std::size_t largest_element,
                      Arguments& arguments) {
  const char* name = CollectiveCall::name_of(arguments.collective);
  CollectiveCall plain{.collective = arguments.collective,
                       .coll_addr = call.coll_addr,
                       .flags = 0,
                       .context = nullptr,
                       .count = call.count,
                       .datatype = call.datatype,
                       .op = FI_SUM};
  if (!reduces(arguments.collective)) return read_types(plain, arguments);
  if (call.op == SHARP_MINLOC || call.op == SHARP_MAXLOC) return read_pair(call, name, arguments);
  if (call.op == SHARP_USER_OP) {
    read_user_op(call.user_op, name, largest_element, arguments);
    return nullptr;
  }
  if (static_cast<std::size_t>(call.op) >= kReduceOps) {
    refuse(FI_EOPNOTSUPP, "{}: op {} is neither one of FI_MIN to FI_BXOR nor a sharp_reduce_op",
           name, call.op);
  }
  plain.op = static_cast<fi_op>(call.op);
  return read_types(plain, arguments);
}

std::uint64_t digest_counts(std::span<const std::size_t> counts) {
  Digest digest;
  for (const std::size_t count : counts) digest.add(count);
  return digest.value();
}

// Turns the counts and displacements of one call into Parts.
class PartsReader {
 public:
  PartsReader(const Arguments& call, Rank rank, Rank size)
      : name_(CollectiveCall::name_of(call.collective)),
        element_size_(call.element_bytes()),
        rank_(rank),
        size_(size) {}

  void read(const sharp_collective& call, Collective collective, bool in_place,
            Parts& parts) const {
    parts.is_in_place = in_place;
    parts.input.clear();
    parts.output.clear();
    parts.moves_result = false;
    const bool is_root = rank_ == call.root;
    if (collective == Collective::allgatherv) {
      read_all(call.receive, "receive.counts", parts.output);
      parts.input.add(own_of(parts.output, parts.is_in_place));
    } else if (collective == Collective::gatherv) {
      if (is_root) read_all(call.receive, "receive.counts", parts.output);
      read_own(call.count, parts.output, parts.is_in_place, parts.input);
    } else if (collective == Collective::scatterv) {
      if (is_root) read_all(call.send, "send.counts", parts.input);
      read_own(call.count, parts.input, parts.is_in_place, parts.output);
    } else if (collective == Collective::alltoallv) {
      read_all(call.receive, "receive.counts", parts.output);
      read_all(parts.is_in_place ? call.receive : call.send, "send.counts", parts.input);
      require_same(parts.input[rank_], parts.output[rank_]);
    } else {
      read_all({call.receive.counts, nullptr}, "receive.counts", parts.input);
      // A result that is longer than the first part would overwrite what other chunks still need.
      const Part& own = parts.input[rank_];
      parts.moves_result = parts.is_in_place && own.offset > 0 && own.size > parts.input[0].size;
      parts.output.add(own_of(parts.input, parts.moves_result));
    }
  }

 private:
  // In bytes. Both ends of the part are within kMaxBytes of the buffer's start.
  Part part_of(std::size_t count, std::ptrdiff_t displacement) const {
    constexpr auto kFarthest = static_cast<std::ptrdiff_t>(kMaxBytes);
    Part part;
    if (count > 0 &&
        (__builtin_mul_overflow(count, element_size_, &part.size) || part.size > kMaxBytes ||
         __builtin_mul_overflow(displacement, element_size_, &part.offset) ||
         part.offset < -kFarthest || part.offset > kFarthest)) {
      refuse(FI_EMSGSIZE, "{}: a count of {} at a displacement of {} is more than memory can hold",
             name_, count, displacement);
    }
    return part;
  }

  void read_all(const sharp_parts& given, const char* field, PartList& list) const {
    require_argument(given.counts, name_, field);
    std::ptrdiff_t next = 0;
    for (Rank rank = 0; rank < size_; ++rank) {
      list.add(part_of(given.counts[rank],
                       given.displacements != nullptr ? given.displacements[rank] : next));
      if (list.total() > kMaxBytes) {
        refuse(FI_EMSGSIZE, "{}: {} add up to more than memory can hold", name_, field);
      }
      next += static_cast<std::ptrdiff_t>(given.counts[rank]);
    }
  }

  Part own_of(const PartList& all, bool is_there) const {
    return {is_there ? all[rank_].offset : 0, all[rank_].size};
  }

  // `all` is empty except on the root.
  void read_own(std::size_t count, const PartList& all, bool in_place, PartList& own) const {
    own.add(all.size() > 0 && in_place ? all[rank_] : part_of(count, 0));
    if (all.size() > 0) require_same(own[0], all[rank_]);
  }

  void require_same(const Part& one, const Part& other) const {
    if (one.size == other.size) return;
    refuse(FI_EINVAL, "{}: rank {} gives two counts for its own part, of {} and of {} bytes", name_,
           rank_, one.size, other.size);
  }

  const char* name_;
  std::size_t element_size_;
  Rank rank_;
  Rank size_;
};

}  // namespace

const char* CollectiveCall::name_of(Collective collective) {
  static constexpr std::array<const char*, kCollectives> kNames{
      "fi_barrier",      "fi_broadcast",          "fi_alltoall",   "fi_allreduce",
      "fi_allgather",    "fi_reduce_scatter",     "fi_reduce",     "fi_scatter",
      "fi_gather",       "SHARP_ALLGATHERV",      "SHARP_GATHERV", "SHARP_SCATTERV",
      "SHARP_ALLTOALLV", "SHARP_REDUCE_SCATTERV", "SHARP_SCAN",    "SHARP_EXSCAN"};
  return kNames[index(collective)];
}

PreparedCollective check_call(const CollectiveCall& call, Rank rank, Rank size, Rank root) {
  if (call.flags != 0) check_flags(call);
  Arguments arguments{.collective = call.collective, .root = root, .count = call.count};
  const Kernel kernel = read_types(call, arguments);
  check_size(arguments, size);
  return {arguments, kernel, rank, size};
}

PreparedCollective check_collective(const sharp_collective& call, bool in_place,
                                    const PlanCache& plans, SharedPool<Parts>& pool) {
  const std::optional<Collective> collective = collective_numbered(call.coll);
  if (!collective) refuse(FI_EOPNOTSUPP, "there is no collective {}", call.coll);
  const Rank size = plans.shape().size();
  Arguments arguments{.collective = *collective};
  if (has_root(*collective)) {
    if (call.root >= size) {
      refuse(FI_EINVAL, "{}: root {} is not one of the group's {} ranks",
             CollectiveCall::name_of(*collective), call.root, size);
    }
    arguments.root = static_cast<Rank>(call.root);
  }
  const bool has_data = collective != Collective::barrier;
  const Kernel kernel =
      has_data ? read_operation(call, plans.largest_element(), arguments) : nullptr;

  PreparedCollective::SharedParts parts;
  if (has_parts(*collective)) {
    parts = pool.take();
    PartsReader(arguments, plans.rank(), size).read(call, *collective, in_place, *parts);
    if (!is_pairwise(*collective)) {
      arguments.counts_digest = digest_counts({call.receive.counts, size});
    }
  } else if (has_data) {
    arguments.count = call.count;
    check_size(arguments, size);
  }
  PreparedCollective prepared = has_parts(*collective)
                                    ? PreparedCollective(arguments, kernel, std::move(parts))
                                    : PreparedCollective(arguments, kernel, plans.rank(), size);
  prepared.user_op = {call.user_op.combine, call.user_op.context};
  return prepared;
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
  if (static_cast<std::size_t>(message->coll) >= kFabricCollectives) {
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
  if (static_cast<std::size_t>(call.coll) >= kFabricCollectives) {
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

  if (static_cast<std::size_t>(coll) >= kFabricCollectives) return -FI_EOPNOTSUPP;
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
