// off_sharp under an owner that follows fi_peer(3).

#include <rdma/fi_ext.h>
#if __has_include(<rdma/providers/fi_peer.h>)
#include <rdma/providers/fi_peer.h>
#endif

#include <cstring>
#include <list>

#include "support/catch.hpp"
#include "support/deadline.hpp"
#include "support/refusal.hpp"
#include "support/world.hpp"
#include "tools/bench/exercise.hpp"

namespace sharp::test {
namespace {

using client::check;
using client::Open;

// Private flags of fi_getinfo: to ask offload providers, and those that FI_PROVIDER hides.
constexpr std::uint64_t kOffloadAndHidden = std::uint64_t{3} << 60;

Open<fi_info> find_off_sharp(std::uint64_t mode) {
  const Open<fi_info> hints(fi_allocinfo());
  hints->mode = mode;
  hints->fabric_attr->prov_name = ::strdup("off_sharp");
  fi_info* list = nullptr;
  fi_getinfo(FI_VERSION(1, 17), nullptr, nullptr, kOffloadAndHidden, hints.get(), &list);
  const Open<fi_info> all(list);
  while (list != nullptr && std::strcmp(list->fabric_attr->prov_name, "off_sharp") != 0) {
    list = list->next;
  }
  return Open<fi_info>(list != nullptr ? fi_dupinfo(list) : nullptr);
}

// Its transfers go over an endpoint without collectives, which it shows to off_sharp through the
// peer structures alone.
class Owner : fid_ep, fid_peer_av, fid_peer_cq, fid_peer_av_set {
 public:
  Owner() : fid_ep{}, fid_peer_av{}, fid_peer_cq{}, fid_peer_av_set{} {
    fill_tables();
    fi_peer_domain_context domain_context{sizeof domain_context, &domain_stand_in_};
    fi_peer_av_context av_context{sizeof av_context, reinterpret_cast<decltype(av_context.av)>(
                                                         static_cast<fid_peer_av*>(this))};
    fi_peer_cq_context cq_context{sizeof cq_context, this};
    fi_peer_eq_context eq_context{sizeof eq_context, wire.eq.get()};
    fi_av_attr av_attr{};
    fi_cq_attr cq_attr{};
    fi_eq_attr eq_attr{};
    av_attr.flags = cq_attr.flags = eq_attr.flags = FI_PEER;

    fabric = client::open<fid_fabric>(
        "fi_fabric", [&](auto out) { return fi_fabric(info->fabric_attr, out, nullptr); });
    eq_ = client::open<fid_eq>("fi_eq_open", [&](auto out) {
      return fi_eq_open(fabric.get(), &eq_attr, out, &eq_context);
    });
    domain = client::open<fid_domain>("fi_domain2", [&](auto out) {
      return fi_domain2(fabric.get(), info.get(), out, FI_PEER, &domain_context);
    });
    av_ = client::open<fid_av>("fi_av_open", [&](auto out) {
      return fi_av_open(domain.get(), &av_attr, out, &av_context);
    });
    cq_ = client::open<fid_cq>("fi_cq_open", [&](auto out) {
      return fi_cq_open(domain.get(), &cq_attr, out, &cq_context);
    });
    peer = client::open<fid_ep>("fi_endpoint", [&](auto out) {
      return fi_endpoint(domain.get(), info.get(), out, &transfers);
    });
    check(fi_ep_bind(peer.get(), &av_->fid, 0), "fi_ep_bind");
    check(fi_ep_bind(peer.get(), &cq_->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
    check(fi_ep_bind(peer.get(), &eq_->fid, 0), "fi_ep_bind");
    check(fi_enable(peer.get()), "fi_enable");
  }
  Owner(const Owner&) = delete;
  Owner& operator=(const Owner&) = delete;
  ~Owner() {
    wire.ep.reset();
    peer.reset();
  }

  Open<fid_mc> join(Call& call) {
    fi_peer_av_set_context context{sizeof context, reinterpret_cast<decltype(context.av_set)>(
                                                       static_cast<fid_peer_av_set*>(this))};
    fi_av_set_attr attr{};
    const auto set = client::open<fid_av_set>(
        "fi_av_set", [&](auto out) { return fi_av_set(av_.get(), &attr, out, &context); });
    return client::open<fid_mc>("fi_join_collective", [&](auto out) {
      return fi_join_collective(peer.get(), FI_ADDR_NOTAVAIL, set.get(), 0, out, &call);
    });
  }

  void progress() {
    fi_cq_tagged_entry entry{};
    if (fi_cq_read(wire.cq.get(), &entry, 1) == 1) {
      carried += entry.len;
      transfers.peer_ops->complete(peer.get(), &entry, {});
    }
    fi_cq_read(cq_.get(), nullptr, 0);
    std::uint32_t event = 0;
    if (fi_eq_entry joined{}; fi_eq_read(wire.eq.get(), &event, &joined, sizeof joined, 0) > 0) {
      ++static_cast<Call*>(joined.context)->completions;
    }
  }

  Node wire{
      {.caps = FI_TAGGED | FI_DIRECTED_RECV, .cq_format = FI_CQ_FORMAT_TAGGED, .bind_eq = false}};
  fi_addr_t self = FI_ADDR_NOTAVAIL;
  std::size_t carried = 0;
  Open<fi_info> info = find_off_sharp(FI_PEER_TRANSFER);
  fi_peer_transfer_context transfers{sizeof transfers, wire.info.get(), this, nullptr};
  Open<fid_fabric> fabric;
  Open<fid_domain> domain;
  Open<fid_ep> peer;

 private:
  template <auto Call>
  static ssize_t carry(fid_ep* owner, const fi_msg_tagged* message, std::uint64_t flags) {
    return flags == FI_PEER_TRANSFER
               ? Call(static_cast<Owner*>(owner)->wire.ep.get(), message, FI_COMPLETION)
               : -FI_EBADFLAGS;
  }

  void fill_tables() {
    tagged_.sendmsg = carry<fi_tsendmsg>;
    tagged_.recvmsg = carry<fi_trecvmsg>;
    names_.getname = [](::fid* owner, void* name, std::size_t* size) {
      return fi_getname(&static_cast<Owner*>(reinterpret_cast<fid_ep*>(owner))->wire.ep->fid, name,
                        size);
    };
    av_ops_.ep_addr = [](fid_peer_av* owner, fid_ep*) { return static_cast<Owner*>(owner)->self; };
    cq_ops_.write = [](fid_peer_cq*, void* context, std::uint64_t flags, std::size_t, void*,
                       std::uint64_t, std::uint64_t, fi_addr_t) {
      static_cast<Call*>(context)->entry.flags = flags;
      ++static_cast<Call*>(context)->completions;
      return ssize_t{0};
    };
    cq_ops_.writeerr = [](fid_peer_cq*, const fi_cq_err_entry* entry) {
      static_cast<Call*>(entry->op_context)->error = entry->err;
      ++static_cast<Call*>(entry->op_context)->completions;
      return ssize_t{0};
    };
    set_ops_.members = [](fid_peer_av_set* owner, fi_addr_t* addresses, std::size_t* count) {
      const std::vector<fi_addr_t>& all = static_cast<Owner*>(owner)->wire.address_of;
      if (std::exchange(*count, all.size()) < all.size()) return -FI_ETOOSMALL;
      std::ranges::copy(all, addresses);
      return 0;
    };
    tagged = &tagged_;
    cm = &names_;
    fid_peer_av::owner_ops = &av_ops_;
    fid_peer_cq::owner_ops = &cq_ops_;
    fid_peer_av_set::owner_ops = &set_ops_;
  }

  fi_ops_tagged tagged_{};
  fi_ops_cm names_{};
  fi_ops_av_owner av_ops_{};
  fi_ops_cq_owner cq_ops_{};
  fi_ops_av_set_owner set_ops_{};
  fid_domain domain_stand_in_{};
  Open<fid_eq> eq_;
  Open<fid_av> av_;
  Open<fid_cq> cq_;
};

TEST_CASE("off_sharp runs all nine collectives through its owner", "[offload]") {
  const ScopedEnvironment settings(Variables{{"FI_SHARP_LANES", "peer"}});
  constexpr std::size_t kSize = 3;
  std::array<Owner, kSize> owners;
  for (std::size_t rank = 0; rank < kSize; ++rank) {
    Node& wire = owners[rank].wire;
    wire.address_of.resize(kSize);
    // In an order of its own, so that no two agree on an address.
    for (std::size_t i = rank; i < rank + kSize; ++i) {
      wire.address_of[i % kSize] = wire.insert(owners[i % kSize].wire.name());
    }
    owners[rank].self = wire.address_of[rank];
  }
  const auto await = [&](const std::array<Call, kSize>& calls) {
    poll_until([&] { std::ranges::for_each(owners, &Owner::progress); },
               [&] { return std::ranges::all_of(calls, &Call::completions); });
  };

  std::array<Call, kSize> joins;
  std::vector<Open<fid_mc>> groups;
  for (std::size_t rank = 0; rank < kSize; ++rank) groups.push_back(owners[rank].join(joins[rank]));
  await(joins);

  constexpr std::size_t kCount = 100000;
  for (int collective = FI_BARRIER; collective <= FI_GATHER; ++collective) {
    CAPTURE(collective);
    std::array<Call, kSize> calls;
    std::list<tools::Exercise> exercises;
    for (std::size_t rank = 0; rank < kSize; ++rank) {
      tools::Exercise& exercise = exercises.emplace_back(
          tools::Exercise::Terms{static_cast<fi_collective_op>(collective), kSize, kCount, 1},
          rank);
      exercise.fill(1);
      REQUIRE(exercise.post(owners[rank].peer.get(), fi_mc_addr(groups[rank].get()),
                            owners[rank].wire.address_of[1], &calls[rank]) == 0);
    }
    await(calls);
    for (const Call& call : calls) CHECK(call.entry.flags == FI_COLLECTIVE);
    for (const tools::Exercise& exercise : exercises) {
      CHECK(exercise.find_error().value_or("right") == "right");
    }
  }
  CHECK(owners[0].carried > 8 * kCount * 4);
}

TEST_CASE("off_sharp opens only as a peer", "[offload]") {
  CHECK_FALSE(find_off_sharp(0));
  Owner owner;
  fid_domain* domain = nullptr;
  fid_cq* cq = nullptr;
  fi_cq_attr attr{};
  check_refusal(FI_EINVAL, "FI_PEER",
                [&] { return fi_domain(owner.fabric.get(), owner.info.get(), &domain, nullptr); });
  check_refusal(FI_EINVAL, "FI_PEER", [&] {
    return fi_domain2(owner.fabric.get(), owner.info.get(), &domain, FI_PEER, nullptr);
  });
  check_refusal(FI_EINVAL, "FI_PEER",
                [&] { return fi_cq_open(owner.domain.get(), &attr, &cq, nullptr); });

  const auto open_endpoint = [&](fi_peer_transfer_context* context) {
    fid_ep* ep = nullptr;
    return fi_endpoint(owner.domain.get(), owner.info.get(), &ep, context);
  };
  fi_peer_transfer_context too_short = owner.transfers;
  fi_peer_transfer_context no_endpoint = owner.transfers;
  --too_short.size;
  no_endpoint.ep = nullptr;
  for (fi_peer_transfer_context* context :
       {&too_short, &no_endpoint, static_cast<fi_peer_transfer_context*>(nullptr)}) {
    check_refusal(FI_EINVAL, "fi_peer_transfer_context", [&] { return open_endpoint(context); });
  }
  owner.wire.info->caps &= ~FI_DIRECTED_RECV;
  check_refusal(FI_EINVAL, "FI_DIRECTED_RECV", [&] { return open_endpoint(&owner.transfers); });
  owner.info->mode = 0;
  check_refusal(FI_EINVAL, "FI_PEER_TRANSFER", [&] { return open_endpoint(&owner.transfers); });
}

}  // namespace
}  // namespace sharp::test
