#pragma once

#include <array>
#include <atomic>
#include <deque>
#include <list>
#include <memory>
#include <optional>
#include <unordered_map>
#include <vector>

#include "prov/coll/requests.hpp"
#include "prov/offload/objects.hpp"
#include "prov/offload/own_endpoint.hpp"
#include "prov/offload/rxm.hpp"
#include "prov/wait/wait_fd.hpp"

namespace sharp::prov::offload {

// off_sharp's endpoint under ofi_rxm. It runs rxm's collectives on an endpoint of its own.
//
// The first call on one of rxm's groups creates a shadow group with the same members on that
// endpoint: one allgather, handed back to rxm, exchanges the names of the members' own endpoints,
// and then they join. Calls are queued meanwhile.
class RxmEndpoint : public FabricObject<rxm::EndpointShell>, NonMovable {
 public:
  RxmEndpoint(PeerDomain& domain, fi_peer_transfer_context& transfers);
  ~RxmEndpoint();

  ssize_t submit(const CollectiveCall& call);
  ssize_t cancel(void* /*context*/) { return -FI_ENOSYS; }  // NOLINT(*-to-static): rxm never asks.
  // These two may be called under rxm's locks, so they take none.
  ssize_t complete(fi_cq_tagged_entry* entry);
  ssize_t fail(fi_cq_err_entry* entry);

 private:
  struct MemberInfo {
    std::uint64_t nonce;  // Rank 0's tells the group from others of the same members.
    std::uint64_t name_size;
    std::array<std::byte, 112> name;
  };

  struct ShadowGroup {
    enum class Stage : std::uint8_t { gathering, joining, joined, failed };
    static constexpr int kUnfinished = -1;

    std::vector<fi_addr_t> members;  // In rxm's AV.
    Rank rank = 0;
    Stage stage = Stage::gathering;
    std::atomic<int> gathered = kUnfinished;  // Or 0, or an error code.
    MemberInfo own_info{};
    std::vector<MemberInfo> infos;
    std::unordered_map<fi_addr_t, fi_addr_t> addresses;  // From rxm's AV to our own.
    std::deque<CollectiveCall> waiting;
    Owned<fid_mc> group;
    int error = 0;
    std::string reason;
  };

  // Shared with the close hooks of rxm's groups, which may outlive the endpoint.
  struct Guard {
    std::recursive_mutex mutex;
    RxmEndpoint* endpoint;
  };

  void start();
  ShadowGroup& shadow_of(const CollectiveCall& call);
  Rank find_own_rank(std::span<const fi_addr_t> members, const char* call) const;
  void retire(fi_addr_t coll_addr);
  ssize_t pass_on(const ShadowGroup& shadow, CollectiveCall call);

  void advance() noexcept;
  void join(ShadowGroup& shadow);
  void read_joins();
  void read_completions();
  void open(ShadowGroup& shadow);
  void give_up(ShadowGroup& shadow, int error, std::string reason);
  void report_failure(void* context, int error, std::string reason);
  void count_call(int change);

  Use<PeerDomain> domain_;
  fid_ep* owner_;
  InfoPtr owner_info_;
  std::shared_ptr<Guard> guard_;
  fid_peer_cq* completions_ = nullptr;
  // Joins rxm's wait object, which would otherwise sleep through our traffic.
  std::optional<WaitFd> wakeup_;
  std::size_t calls_ = 0;  // Taken from rxm, and not yet completed.
  std::uint32_t idle_polls_ = 0;
  std::optional<OwnEndpoint> own_;
  std::unordered_map<fi_addr_t, std::shared_ptr<ShadowGroup>> shadows_;
  std::list<std::shared_ptr<ShadowGroup>>
      gathering_;            // rxm writes to these, even once they are retired.
  std::size_t joining_ = 0;  // Groups at that stage.
};

}  // namespace sharp::prov::offload
