#pragma once

#include <sharp/owner.h>

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "base/non_movable.hpp"
#include "mpi/library.hpp"
#include "mpi/private_communicator.hpp"

namespace sharp::mpi {

// Carries the endpoint's transfers on MPI's point-to-point calls, and so on whatever network MPI
// uses. A member's address is its rank in a private communicator. The endpoint makes one call at a
// time, so this needs no lock.
//
// No receive has MPI_ANY_SOURCE. Such receives slow the matching of the program's own messages, and
// in MPICH 5.0 on UCX never complete if their message has arrived already. The frames that the
// endpoint does not await are probed for instead.
class Transport : NonMovable {
 public:
  // Collective. Throws Reported.
  explicit Transport(std::unique_ptr<PrivateCommunicator> communicator);
  ~Transport();

  PrivateCommunicator& communicator() const { return *communicator_; }
  int rank() const { return rank_; }
  // Equal in the processes that this transport connects, and never 0.
  std::uint64_t id() const { return id_; }
  // All of a sharp_owner but its flags and its `complete`.
  sharp_owner describe();

  // Collective over the processes that are alive, which `alive` must hold; null stands for all. It
  // leaves no request pending and no message unmatched, and refuses later transfers. Returns false
  // if MPI may still use some buffer of the endpoint's, which then must stay open.
  bool shut_down(std::optional<MPI_Comm> alive);

  // MPI cannot cancel a long transfer that has begun, so one with a host that is cut off holds up
  // its collective's error. This returns the rank in `comm` of such a member, if there is any.
  static std::optional<int> find_stranded(MPI_Comm comm);

 private:
  struct Transfer {
    void* context;
    int peer;
    int tag;
    bool is_send;
    bool is_canceled = false;
    bool is_stranded = false;
  };

  struct FrameBuffer {
    void* context;
    void* data;
    int size;
  };

  int send(fi_addr_t to, std::uint64_t tag, const void* data, std::size_t size,
           void* context) noexcept;
  int receive(fi_addr_t from, std::uint64_t tag, void* data, std::size_t size,
              void* context) noexcept;
  void cancel(void* context) noexcept;
  std::size_t poll(std::uint64_t flags, sharp_transfer_end* ends, std::size_t room) noexcept;
  void lose(fi_addr_t member, int is_cut_off) noexcept;

  int make_room() noexcept;
  int start_receive(const Transfer& transfer, void* data, int size);
  bool receive_into_spare(int peer);
  void probe();
  void sweep();
  void test_all();
  void test_without_progress();
  void note_end(std::size_t index, const MPI_Status& status, int code);
  void end(std::size_t index, std::size_t size, int error);
  void remove_ended();
  void cancel_receive(std::size_t index);
  void discard_unmatched(std::vector<std::vector<std::byte>>& buffers);

  static inline constinit std::atomic<const Transport*> with_stranded_ = nullptr;

  std::unique_ptr<PrivateCommunicator> communicator_;
  MPI_Comm comm_;
  MPI_Datatype byte_ = MPI_BYTE;
  MPI_Request no_request_ = MPI_REQUEST_NULL;
  int rank_ = 0;
  int size_ = 0;
  std::uint64_t id_ = 0;

  // By one index. The last two are room for MPI_Testsome's results.
  std::vector<Transfer> transfers_;
  std::vector<MPI_Request> requests_;
  std::vector<int> indices_;
  std::vector<MPI_Status> statuses_;

  std::vector<FrameBuffer> spare_;  // For frames from any member.
  std::vector<sharp_transfer_end> ended_;
  std::size_t frame_receives_ = 0;
  int swept_ = 0;  // The member that sweep() has tried last.
  std::uint32_t idle_polls_ = 0;
  std::int64_t sent_less_received_ = 0;  // In messages.
  std::size_t stranded_ = 0;
  std::atomic<int> stranded_peer_ = 0;
  bool is_shut_down_ = false;
};

}  // namespace sharp::mpi
