#include "lane/ucx/ucx_lane.hpp"

#include <ucp/api/ucp.h>

#include <algorithm>
#include <chrono>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/digest.hpp"
#include "base/launcher.hpp"
#include "base/parse.hpp"
#include "lane/costs.hpp"
#include "lane/lane_control_queue.hpp"
#include "lane/tagged/tagged_lane.hpp"
#include "lane/ucx/library.hpp"

namespace sharp {
namespace {

constexpr std::chrono::milliseconds kLongestFlush{100};  // The peer may have gone.

// Only calls that 1.13 has. UCP keeps its ABI, so later releases serve as they are.
struct Imports {
  SharedLibrary library = ucx::load_library("libucp.so.0");
  SHARP_IMPORT(ucp_init_version);
  SHARP_IMPORT(ucp_cleanup);
  SHARP_IMPORT(ucp_get_version_string);
  SHARP_IMPORT(ucp_worker_create);
  SHARP_IMPORT(ucp_worker_destroy);
  SHARP_IMPORT(ucp_worker_get_address);
  SHARP_IMPORT(ucp_worker_release_address);
  SHARP_IMPORT(ucp_worker_progress);
  SHARP_IMPORT(ucp_ep_create);
  SHARP_IMPORT(ucp_ep_close_nbx);
  SHARP_IMPORT(ucp_tag_send_nbx);
  SHARP_IMPORT(ucp_tag_recv_nbx);
  SHARP_IMPORT(ucp_worker_flush_nbx);
  SHARP_IMPORT(ucp_request_check_status);
  SHARP_IMPORT(ucp_request_cancel);
  SHARP_IMPORT(ucp_request_free);
  SHARP_IMPORT(ucs_status_string);
};

Status status_of(ucs_status_t status) {
  switch (status) {
    case UCS_OK: return Status::ok;
    case UCS_ERR_CANCELED: return Status::canceled;
    case UCS_ERR_NO_MEMORY: return Status::no_memory;
    case UCS_ERR_UNREACHABLE:
    case UCS_ERR_CONNECTION_RESET:
    case UCS_ERR_ENDPOINT_TIMEOUT: return Status::unreachable;
    default: return Status::io_error;
  }
}

// UCX takes transports that scale, such as DC over RC, if it expects many endpoints. The lane opens
// before any join, so this is what libfabric or the launcher has been told. Zero if neither has.
std::size_t expected_peers(Platform& platform) {
  const Environment environment = platform.environment("");
  std::uint32_t size = 0;
  const auto universe = environment.find("FI_UNIVERSE_SIZE");
  const bool is_given = universe != environment.end() &&
                        parse_number<std::uint32_t>(universe->second, 1, INT32_MAX, size);
  return is_given ? size : find_launch(environment).size;
}

// The control message of the address exchange is this, followed by the worker's address.
struct AddressHeader {
  std::uint64_t sender;  // Its lane's address.
  std::uint64_t digest;  // Of the worker's address, which UCX does not validate.
};

class UcxLane final : public TaggedLane {
 public:
  UcxLane(Platform& platform, const Header& control_header, std::uint64_t address)
      : TaggedLane(LaneKind::ucx, kUcxCosts, address, kDirectReceives),
        address_(address),
        control_(control_header) {
    ucp_params_t params{};
    params.field_mask = UCP_PARAM_FIELD_FEATURES;
    params.features = UCP_FEATURE_TAG;
    if (const std::size_t peers = expected_peers(platform); peers > 0) {
      params.field_mask |= UCP_PARAM_FIELD_ESTIMATED_NUM_EPS;
      params.estimated_num_eps = peers;
    }
    ucp_context_h context = nullptr;
    check(lib_.ucp_init_version(1, 13, &params, nullptr, &context), "ucp_init");
    context_.reset(context);

    ucp_worker_params_t worker_params{};
    worker_params.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    worker_params.thread_mode = UCS_THREAD_MODE_SERIALIZED;
    ucp_worker_h worker = nullptr;
    check(lib_.ucp_worker_create(context, &worker_params, &worker), "ucp_worker_create");
    worker_.reset(worker);

    ucp_address_t* worker_address = nullptr;
    std::size_t size = 0;
    check(lib_.ucp_worker_get_address(worker, &worker_address, &size), "ucp_worker_get_address");
    const Bytes own(reinterpret_cast<const std::byte*>(worker_address), size);
    address_message_.resize(sizeof(AddressHeader) + size);
    copy_bytes(address_message_.data(),
               bytes_of(AddressHeader{address_, Digest().add(own).value()}));
    copy_bytes(&address_message_[sizeof(AddressHeader)], own);
    lib_.ucp_worker_release_address(worker, worker_address);
    platform.inform(fmt::format("the ucx lane uses UCX {}", lib_.ucp_get_version_string()));
  }

  ~UcxLane() override { shut_down(); }

  // A send completes when its buffer is free, which on an RDMA network is before it has arrived.
  void announce_closing() override {
    const ucp_request_param_t params{};
    void* flush = lib_.ucp_worker_flush_nbx(worker_.get(), &params);
    if (UCS_PTR_IS_PTR(flush)) {
      const auto deadline = std::chrono::steady_clock::now() + kLongestFlush;
      while (lib_.ucp_request_check_status(flush) == UCS_INPROGRESS &&
             std::chrono::steady_clock::now() < deadline) {
        lib_.ucp_worker_progress(worker_.get());
      }
      lib_.ucp_request_free(flush);
    }
    shut_down();
  }

  std::uint64_t address() const override { return address_; }

  // A connection that has failed keeps its socket until it is closed.
  void drop_departed() override {
    for (auto& [address, peer] : peers_) {
      if (peer.failed) disconnect(peer);
    }
  }

  Link& link(const Contact& peer) override {
    Peer& known = peers_[peer.lane_address];
    known.setup = peer.setup;
    if (known.failed) {  // It has just taken part in a join, so it may be reachable again.
      disconnect(known);
      known.failed = false;
    }
    return link_to(peer.lane_address, peer.lane_address);
  }

  void on_control(Link& from, Bytes message) override {
    if (message.size() <= sizeof(AddressHeader)) return;
    const auto header = load<AddressHeader>(message.data());
    const Bytes worker = message.subspan(sizeof header);
    if (Digest().add(worker).value() != header.digest) return;
    Peer& peer = peers_[header.sender];
    peer.setup = &from;
    send_address(peer);
    if (!peer.worker.empty()) return;
    peer.worker.assign(worker.begin(), worker.end());
    connect_to(peer);
  }

  bool poll(MessageSink& sink) override {
    control_.retry();
    const bool moved = lib_.ucp_worker_progress(worker_.get()) > 0;
    // UCX may call back from inside any call, so the callbacks only queue their operations here.
    while (!ended_.empty()) {
      Operation& operation = *ended_.front();
      ended_.pop();
      const Operation result = operation;
      lib_.ucp_request_free(operation.request);
      std::erase(out_, &operation);
      operations_.give_back(operation);
      complete(result.context, result.length, status_of(result.status));
    }
    return TaggedLane::poll(sink) || moved;
  }

 private:
  struct Peer {
    Link* setup = nullptr;
    std::vector<std::byte> worker;  // Its address.
    ucp_ep_h ep = nullptr;
    bool address_sent = false;
    bool failed = false;
  };

  struct Operation {
    UcxLane* lane;
    void* context;
    void* request;
    std::size_t length;
    ucs_status_t status;

    static void end(void* self, ucs_status_t how, std::size_t received) {
      auto& operation = *static_cast<Operation*>(self);
      operation.status = how;
      operation.length = received;
      operation.lane->ended_.push(&operation);
    }
  };

  // With an error handler, a peer that dies fails its requests instead of the process.
  void connect_to(Peer& peer) const {
    ucp_ep_params_t params{};
    params.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                        UCP_EP_PARAM_FIELD_ERR_HANDLER;
    params.address = reinterpret_cast<const ucp_address_t*>(peer.worker.data());
    params.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    params.err_handler = {
        [](void* failed, ucp_ep_h, ucs_status_t) { *static_cast<bool*>(failed) = true; },
        &peer.failed};
    peer.failed = lib_.ucp_ep_create(worker_.get(), &params, &peer.ep) != UCS_OK;
  }

  // Its requests end with an error.
  void disconnect(Peer& peer) const {
    peer.failed = true;
    if (peer.ep == nullptr) return;
    ucp_request_param_t params{};
    params.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS;
    params.flags = UCP_EP_CLOSE_FLAG_FORCE;
    void* closing = lib_.ucp_ep_close_nbx(std::exchange(peer.ep, nullptr), &params);
    if (UCS_PTR_IS_PTR(closing)) lib_.ucp_request_free(closing);
  }

  void abort(std::uint64_t address, Loss /*loss*/) override { disconnect(peers_.at(address)); }

  // Nothing touches a buffer after this. UCX complains of requests that are out when their worker
  // goes.
  void shut_down() {
    if (!worker_) return;
    for (auto& [address, peer] : peers_) disconnect(peer);
    for (const Operation* operation : out_) {
      lib_.ucp_request_cancel(worker_.get(), operation->request);
    }
    while (lib_.ucp_worker_progress(worker_.get()) > 0) {
    }
    for (const Operation* operation : out_) lib_.ucp_request_free(operation->request);
    out_.clear();
    worker_.reset();
  }

  Status start_send(std::uint64_t to, std::uint64_t tag, Bytes data, void* context) override {
    Peer& peer = peers_.at(to);
    if (!peer.failed && peer.ep == nullptr && !peer.worker.empty()) connect_to(peer);
    if (peer.failed) return Status::unreachable;
    send_address(peer);
    if (peer.ep == nullptr) {
      peer.address_sent = !control_.take_failure(*peer.setup);
      return peer.address_sent ? Status::again : Status::unreachable;
    }
    return start(context, [&](ucp_request_param_t& params) {
      params.cb.send = [](void*, ucs_status_t status, void* operation) {
        Operation::end(operation, status, 0);
      };
      return lib_.ucp_tag_send_nbx(peer.ep, data.data(), data.size(), tag, &params);
    });
  }

  Status start_receive(std::uint64_t tag, MutableBytes buffer, void* context) override {
    return start(context, [&](ucp_request_param_t& params) {
      params.cb.recv = [](void*, ucs_status_t status, const ucp_tag_recv_info_t* info,
                          void* operation) {
        Operation::end(operation, status, status == UCS_OK ? info->length : 0);
      };
      return lib_.ucp_tag_recv_nbx(worker_.get(), buffer.data(), buffer.size(), tag, UINT64_MAX,
                                   &params);
    });
  }

  void cancel_receive(void* context) override {
    const auto operation = std::ranges::find(out_, context, &Operation::context);
    if (operation != out_.end()) lib_.ucp_request_cancel(worker_.get(), (*operation)->request);
  }

  template <class Call>
  Status start(void* context, Call call) {
    // Nothing may throw once UCX has the request, or inside its callbacks.
    if (out_.size() == out_.capacity()) out_.reserve(2 * out_.size() + 1);
    ended_.reserve(out_.size() + 1);
    Operation& operation = operations_.take();
    operation = {this, context, nullptr, 0, UCS_INPROGRESS};
    ucp_request_param_t params{};
    params.op_attr_mask =
        UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA | UCP_OP_ATTR_FLAG_NO_IMM_CMPL;
    params.user_data = &operation;
    operation.request = call(params);
    if (UCS_PTR_IS_ERR(operation.request)) {
      operations_.give_back(operation);
      return status_of(UCS_PTR_RAW_STATUS(operation.request));
    }
    out_.push_back(&operation);
    return Status::ok;
  }

  void send_address(Peer& peer) {
    if (!std::exchange(peer.address_sent, true)) control_.send(*peer.setup, address_message_);
  }

  void check(ucs_status_t status, const char* call) const {
    if (status != UCS_OK) {
      throw Error(status_of(status), "{}: {}", call, lib_.ucs_status_string(status));
    }
  }

  Imports lib_;
  std::uint64_t address_;
  LaneControlQueue control_;
  std::vector<std::byte> address_message_;
  std::unordered_map<std::uint64_t, Peer> peers_;
  Pool<Operation> operations_{256};
  std::vector<Operation*> out_;
  Queue<Operation*> ended_{256};
  std::unique_ptr<ucp_context, decltype(lib_.ucp_cleanup)> context_{nullptr, lib_.ucp_cleanup};
  std::unique_ptr<ucp_worker, decltype(lib_.ucp_worker_destroy)> worker_{nullptr,
                                                                         lib_.ucp_worker_destroy};
};

}  // namespace

std::unique_ptr<Lane> make_ucx_lane(Platform& platform, const Header& control_header) {
  return std::make_unique<UcxLane>(platform, control_header, platform.random() >> 1 | 1);
}

}  // namespace sharp
