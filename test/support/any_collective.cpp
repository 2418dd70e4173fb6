#include "support/any_collective.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <stdexcept>

namespace sharp::test {
namespace {

using Operation = AnyCollective::Operation;

constexpr std::size_t kGuard = 16;

struct Located {
  std::int32_t value;
  std::int32_t index;
};

// right = left op right, on one element. The non-commutative operation composes the maps
// x -> (a | 1) x + b that its pairs of bytes stand for.
void apply(Operation operation, const std::byte* left, std::byte* right, std::size_t size) {
  if (operation == Operation::sum || operation == Operation::maxloc) {
    Located a{};
    Located b{};
    std::memcpy(&a, left, size);
    std::memcpy(&b, right, size);
    if (operation == Operation::sum) {
      b.value = static_cast<std::int32_t>(std::int64_t{a.value} + b.value);
    } else if (a.value > b.value || (a.value == b.value && a.index < b.index)) {
      b = a;
    }
    std::memcpy(right, &b, size);
    return;
  }
  const auto* a = reinterpret_cast<const std::uint8_t*>(left);
  auto* b = reinterpret_cast<std::uint8_t*>(right);
  std::size_t at = 0;
  for (; operation == Operation::non_commutative && at + 1 < size; at += 2) {
    b[at + 1] = static_cast<std::uint8_t>(a[at + 1] * (b[at] | 1) + b[at + 1]);
    b[at] = static_cast<std::uint8_t>((a[at] | 1) * (b[at] | 1));
  }
  for (; at < size; ++at) b[at] = static_cast<std::uint8_t>(a[at] + b[at]);
}

// It takes the liberties that MPI's user functions may take.
void combine(const void* in, void* inout, std::size_t count, void* context) {
  const auto& terms = *static_cast<const AnyCollective::Terms*>(context);
  if ((reinterpret_cast<std::uintptr_t>(in) | reinterpret_cast<std::uintptr_t>(inout)) %
          alignof(std::max_align_t) !=
      0) {
    throw std::runtime_error("the user op was given an unaligned array");
  }
  for (std::size_t at = 0; at < count * terms.user_size; at += terms.user_size) {
    apply(terms.operation, static_cast<const std::byte*>(in) + at,
          static_cast<std::byte*>(inout) + at, terms.user_size);
  }
  std::memset(const_cast<void*>(in), 0xee, count * terms.user_size);  // NOLINT(*-const-cast)
}

}  // namespace

AnyCollective::Terms AnyCollective::random_terms(Collective collective, std::size_t ranks,
                                                 std::size_t longest, std::mt19937_64& random) {
  constexpr std::array<std::size_t, 6> kSizes{2, 3, 24, 41, 1000, 20001};
  return {collective,
          ranks,
          longest,
          static_cast<Operation>(random() % 4),
          kSizes.at(random() % kSizes.size()),
          random() % ranks};
}

AnyCollective::AnyCollective(const Terms& terms, std::uint64_t seed)
    : terms_(terms),
      random_(seed),
      members_(terms.ranks),
      inputs_(terms.ranks),
      outputs_(terms.ranks) {
  if (!has_root(terms.collective)) terms_.root = 0;
  if (!reduces(terms.collective)) terms_.operation = Operation::sum;
  if (terms_.operation == Operation::maxloc) element_size_ = sizeof(Located);
  if (terms_.operation > Operation::maxloc) element_size_ = terms.user_size;

  const std::size_t most = (terms.longest + element_size_ - 1) / element_size_;
  counts_.assign(terms.ranks * terms.ranks, terms.collective == Collective::barrier ? 0 : most);
  for (std::size_t& each : counts_) {
    const std::array choices{std::size_t{0}, random_() % (std::min<std::size_t>(most, 20) + 1),
                             random_() % (most + 1), most};
    if (has_parts(terms.collective)) each = choices.at(random_() % choices.size());
  }
  // An alltoallv in place needs each pair to swap equal parts.
  const bool is_symmetric = random_() % 2 == 0 || terms.collective != Collective::alltoallv;
  for (std::size_t rank = 0; rank < terms.ranks; ++rank) {
    for (std::size_t lower = 0; is_symmetric && lower < rank; ++lower) {
      counts_[rank * terms.ranks + lower] = counts_[lower * terms.ranks + rank];
    }
    members_[rank].in_place = terms.collective == Collective::broadcast ||
                              (terms.may_be_in_place && is_symmetric && random_() % 2 == 0);
  }
  for (std::size_t rank = 0; rank < terms.ranks; ++rank) describe(rank);
  for (std::size_t rank = 0; rank < terms.ranks; ++rank) expect(rank);
}

std::size_t AnyCollective::count(std::size_t from, std::size_t to) const {
  using enum Collective;
  if (terms_.collective == allgatherv || terms_.collective == gatherv) return counts_[from];
  return terms_.collective == alltoallv ? counts_[from * terms_.ranks + to] : counts_[to];
}

AnyCollective::Buffer AnyCollective::lay_out(Member& member, std::vector<std::size_t> counts,
                                             bool is_scattered) {
  std::vector<std::size_t> order(counts.size());
  std::iota(order.begin(), order.end(), 0);
  if (is_scattered) std::ranges::shuffle(order, random_);
  Buffer buffer{std::move(counts), std::vector<std::ptrdiff_t>(order.size())};
  std::size_t length = 0;
  for (const std::size_t part : order) {
    length += is_scattered ? random_() % 3 : 0;
    buffer.displacements[part] = static_cast<std::ptrdiff_t>(length);
    length += buffer.counts[part];
  }
  const std::size_t before = is_scattered ? random_() % (length + 1) : 0;
  for (std::ptrdiff_t& displacement : buffer.displacements) {
    displacement -= static_cast<std::ptrdiff_t>(before);
  }
  const std::size_t start = member.memory.size() + kGuard + random_() % 2 * (random_() % kGuard);
  buffer.origin = start + before * element_size_;
  member.memory.resize(start + length * element_size_ + kGuard);
  return buffer;
}

void AnyCollective::fill(Data& memory) {
  // Few values, so that MAXLOC meets ties.
  const std::uint64_t mask =
      terms_.operation == Operation::maxloc ? 0x8000000780000003 : UINT64_MAX;
  memory.resize((memory.size() + 7) / 8 * 8);
  for (std::size_t at = 0; at < memory.size(); at += sizeof mask) {
    const std::uint64_t word = random_() & mask;
    std::memcpy(&memory[at], &word, sizeof word);
  }
}

void AnyCollective::describe(std::size_t rank) {
  const Collective collective = terms_.collective;
  Member& member = members_[rank];
  const Sections sections =
      sections_of(collective, static_cast<Rank>(terms_.ranks), rank == terms_.root);
  for (std::size_t peer = 0; peer < terms_.ranks; ++peer) {
    if (peer < sections.input) member.send_counts.push_back(count(rank, peer));
    if (peer < sections.output) member.receive_counts.push_back(count(peer, rank));
  }
  const bool may_scatter =
      has_parts(collective) && collective != Collective::reduce_scatterv && random_() % 4 > 0;
  const bool scatters_input = may_scatter &&
                              with_equal_parts(collective) != Collective::allgather &&
                              with_equal_parts(collective) != Collective::gather;
  const bool scatters_output = may_scatter && collective != Collective::scatterv;
  Buffer& input = inputs_[rank] = lay_out(member, member.send_counts, scatters_input);
  Buffer& output = outputs_[rank] = lay_out(member, member.receive_counts, scatters_output);
  if (member.in_place && sections.input > 0 && sections.output > 0) {
    const bool is_in_input =
        reduces(collective) || with_equal_parts(collective) == Collective::scatter;
    const Buffer& larger = is_in_input ? input : output;
    Buffer& smaller = is_in_input ? output : input;
    smaller.origin = larger.origin;
    if (sections.input == sections.output) {
      smaller.displacements = larger.displacements;
    } else if (!reduces(collective)) {
      smaller.displacements = {larger.displacements[rank]};
    }
  }
  fill(member.memory);

  member.buf = sections.input > 0 ? &member.memory[input.origin] : nullptr;
  member.result = sections.output > 0 ? &member.memory[output.origin] : nullptr;
  member.send_displacements = input.displacements;
  member.receive_displacements = output.displacements;
  if (collective == Collective::reduce_scatterv) member.receive_counts = member.send_counts;
  constexpr std::array<int, 4> kOps{FI_SUM, SHARP_MAXLOC, SHARP_USER_OP, SHARP_USER_OP};
  member.call = {
      sizeof(sharp_collective),
      FI_ADDR_NOTAVAIL,
      code(collective),
      kOps.at(static_cast<std::size_t>(terms_.operation)),
      FI_INT32,
      FI_INT32,
      terms_.root,
      count(rank, rank),
      {member.send_counts.data(), scatters_input ? member.send_displacements.data() : nullptr},
      {member.receive_counts.data(),
       scatters_output ? member.receive_displacements.data() : nullptr},
      {combine, &terms_, terms_.user_size, terms_.operation == Operation::commutative ? 1 : 0}};
}

std::size_t AnyCollective::start_of(const Buffer& buffer, std::size_t part) const {
  return buffer.origin + static_cast<std::size_t>(buffer.displacements[part]) * element_size_;
}

Data AnyCollective::sent(std::size_t from, std::size_t to) const {
  const Buffer& input = inputs_[from];
  const std::size_t part = input.counts.size() > 1 ? to : 0;
  const std::byte* start = &members_[from].memory[start_of(input, part)];
  return {start, start + input.counts[part] * element_size_};
}

void AnyCollective::expect(std::size_t rank) {
  const Collective collective = with_equal_parts(terms_.collective);
  Member& member = members_[rank];
  member.expected = member.memory;
  for (std::size_t part = 0; part < outputs_[rank].counts.size(); ++part) {
    const bool is_from_root =
        collective == Collective::broadcast || collective == Collective::scatter;
    Data result = sent(is_from_root ? terms_.root : part, rank);
    const std::size_t end =
        is_scan(collective) ? rank + (collective == Collective::scan ? 1 : 0) : terms_.ranks;
    for (std::size_t from = 1; reduces(collective) && from < end; ++from) {
      Data right = sent(from, rank);
      for (std::size_t at = 0; at < right.size(); at += element_size_) {
        apply(terms_.operation, &result[at], &right[at], element_size_);
      }
      result = std::move(right);
    }
    std::ranges::copy(result, &member.expected[start_of(outputs_[rank], part)]);
  }
}

std::string AnyCollective::find_error(std::size_t rank) const {
  const Member& member = members_[rank];
  // In place, a reduce_scatterv may leave anything in the rest of the rank's own part.
  std::size_t free_from = 0;
  std::size_t free_to = 0;
  if (terms_.collective == Collective::reduce_scatterv && member.in_place) {
    const std::size_t size = count(rank, rank) * element_size_;
    free_from = std::max(start_of(inputs_[rank], rank), inputs_[rank].origin + size);
    free_to = start_of(inputs_[rank], rank) + size;
  }
  if (member.memory == member.expected) return {};
  for (std::size_t at = 0; at < member.memory.size(); ++at) {
    if (member.memory[at] == member.expected[at] || (free_from <= at && at < free_to)) continue;
    return "byte " + std::to_string(at) + " is wrong on rank " + std::to_string(rank) +
           (member.in_place ? ", in place" : "") + ", whose result pointer is at " +
           std::to_string(outputs_[rank].origin);
  }
  return {};
}

}  // namespace sharp::test
