#include "prov/coll/collective_endpoint.hpp"

#include "prov/inner/inner.hpp"
#include "prov/offload/rxm.hpp"
#include "support/catch.hpp"
#include "support/fake_platform.hpp"

namespace sharp::test {
namespace {

TEST_CASE("the collective endpoint opens only as a peer", "[peer]") {
  FakePlatform platform;
  const prov::InfoPtr info = prov::duplicate(nullptr);
  const auto open = [&](fi_peer_transfer_context* context) {
    prov::CollectiveEndpoint::open(*info, context, {}, platform, {});
  };
  fid_ep owner{};
  fi_peer_transfer_context good{sizeof good, nullptr, &owner, nullptr};
  fi_peer_transfer_context too_short{sizeof good - 1, nullptr, &owner, nullptr};
  fi_peer_transfer_context no_owner{sizeof good, nullptr, nullptr, nullptr};

  CHECK_THROWS_WITH(open(&good), contains("FI_PEER_TRANSFER"));
  info->mode = FI_PEER_TRANSFER;
  for (fi_peer_transfer_context* context :
       {&too_short, &no_owner, static_cast<fi_peer_transfer_context*>(nullptr)}) {
    CHECK_THROWS_WITH(open(context), contains("fi_peer_transfer_context"));
  }
}

TEST_CASE("the adapter for rxm knows which releases it knows", "[peer]") {
  using prov::offload::rxm::is_known;
  CHECK_FALSE(is_known(FI_VERSION(1, 17)));
  CHECK(is_known(FI_VERSION(1, 22)));
  CHECK(is_known(FI_VERSION(2, 6)));
  CHECK_FALSE(is_known(FI_VERSION(2, 7)));
  CHECK(prov::offload::rxm::will_offload(FI_ALLREDUCE) == is_known(fi_version()));
}

}  // namespace
}  // namespace sharp::test
