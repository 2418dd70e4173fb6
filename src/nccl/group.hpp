#pragma once

#include <array>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "base/bytes.hpp"
#include "base/non_movable.hpp"
#include "base/pool.hpp"
#include "client/client.hpp"
#include "nccl/address.hpp"
#include "nccl/devices.hpp"

// The CollNet plugin. Each listener has an endpoint of its own, which its group takes over, so the
// joins and collectives of different communicators cannot be confused.
namespace sharp::nccl {

struct Reduction {
  // Empty if the provider cannot do it.
  static std::optional<Reduction> of(DataType type, ReduceOp op);

  fi_datatype datatype;
  fi_op op;
  std::size_t element_size;
};

// NCCL gathers and scatters a long buffer, with one section for each rank, a window at a time. A
// rank's own buffer has only the part of its section that lies in the window.
struct Window {
  std::size_t section_size;
  std::size_t offset;
  std::size_t size;
};

using Pieces = std::vector<MutableBytes>;  // The window's bytes, in order.

using Regions = std::array<const void*, 2>;  // The registrations of a call's two buffers.

// The endpoint that a listener opens, and shares with its group.
struct Member {
  explicit Member(const Device& device) : client(device.options(FI_COLLECTIVE)) {}

  // Used by sort_by_rank(). They outlive the client, in case it fails with the allgather in flight.
  std::vector<std::uint64_t> ranks;
  client::Completion ranks_gathered;

  client::Client client;
  std::mutex mutex;
  std::shared_ptr<Member> self;  // Set to keep it from ever closing.
};

class Group;

struct Collective {
  // Steps complete in order, and all after a failed one fail too, so only the last is checked.
  const client::Completion& last_step() const { return steps[used - 1]; }
  bool is_done() const { return used == 0 || last_step().is_done(); }

  Group* group = nullptr;
  std::deque<client::Completion> steps;  // Those before `used` have been posted.
  std::size_t used = 0;
  std::size_t size = 0;
  Regions regions{};
  // A window in several pieces goes through here.
  std::vector<std::byte> staged;
  Pieces destinations;
};

// Any thread may call it. Calls that start a collective give null if NCCL should try again.
class Group : NonMovable {
 public:
  // Blocks until all have joined. The handles need not be in the order of the ranks.
  Group(std::shared_ptr<Member> member, std::span<void* const> handles, std::size_t rank);
  ~Group();

  void* register_memory(MutableBytes memory);
  // NCCL frees the memory next, even when it aborts, so this shuts the group down if a collective
  // is still using it.
  void deregister_memory(void* region);

  Collective* allreduce(const void* input, void* output, std::size_t count, Reduction reduction,
                        Regions regions);
  Collective* allgather(const void* input, Pieces outputs, Window window, Regions regions);
  Collective* reduce_scatter(const Pieces& inputs, void* output, Window window, Reduction reduction,
                             Regions regions);

  // Returns the collective's size once it has completed, and then frees it. Throws.
  std::optional<std::size_t> test(Collective& collective);

 private:
  void join(std::span<const client::Name> names);
  std::vector<client::Name> sort_by_rank(std::span<const client::Name> names);
  bool poll() const { return client::deliver_completion(*member_->client.cq) > 0; }
  void shut_down() noexcept;
  void check(Window window, const Pieces& pieces, std::size_t element_size) const;
  bool is_whole(Window window) const;
  template <class Steps>
  Collective* start(std::size_t size, Regions regions, Steps steps);
  void post(Collective& collective, const char* name, fi_collective_op which, const void* input,
            void* output, std::size_t count, Reduction reduction, std::size_t root = 0);

  std::shared_ptr<Member> member_;
  fid_ep* ep_;
  std::size_t rank_;
  std::unique_ptr<Pool<Collective>> collectives_ = std::make_unique<Pool<Collective>>();
  std::size_t in_flight_ = 0;
  std::uint64_t last_key_ = 0;
  client::Group group_;  // Its handle is null after shut_down().
  bool is_stuck_ = false;
};

}  // namespace sharp::nccl
