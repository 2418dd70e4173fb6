// Providers with the attributes that efa, cxi, opx and psm3 have in libfabric 2.6, over TCP. Each
// refuses what the real one refuses, and its addresses show nothing of IP. A library is the
// provider that its file is named after, and lists nothing unless SHARP_MOCK_DEVICES has a device
// for it. SHARP_MOCK_ADDRESS is the local address of its sockets, if that is not 127.0.0.1.

#include <dlfcn.h>
#include <netinet/in.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_prov.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <string>
#include <string_view>
#include <utility>

#include "prov/abi.hpp"
#include "support/providers.hpp"

// NOLINTBEGIN(*-no-malloc, concurrency-mt-unsafe): fi_freeinfo frees with free.
namespace {

constexpr std::uint64_t kGenericTags = 0xAAAAAAAAAAAAAAAA;
constexpr int kBasicModes = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
constexpr std::size_t kGigabit = 1'000'000'000;

struct Device {
  std::string_view name;  // In SHARP_MOCK_DEVICES.
  const char* provider;
  const char* fabric;
  const char* domain;
  std::uint32_t protocol;
  std::uint32_t addr_format;
  std::size_t address_size;
  std::size_t kept_size;  // The AV rewrites what follows: cxi's VNI, and opx's index of a context.
  std::uint64_t tag_format;
  std::uint64_t mode;
  int mr_mode;
  std::size_t auth_key_size;
  bool has_auth_key;
  std::size_t speed;
  const char* vendor;
};

// efa lists efa-direct first, which has no tags.
constexpr std::array kDevices{
    Device{"efa", "efa", "efa-direct", "rdmap0s6-rdm", FI_PROTO_EFA, FI_ADDR_EFA, 32, 32, 0,
           FI_CONTEXT2, kBasicModes | FI_MR_LOCAL, 0, false, 100 * kGigabit, "0x1d0f"},
    Device{"efa", "efa", "efa", "rdmap0s6-rdm", FI_PROTO_EFA, FI_ADDR_EFA, 32, 32, kGenericTags, 0,
           kBasicModes, 0, false, 100 * kGigabit, "0x1d0f"},
    Device{"cxi", "cxi", "cxi", "cxi0", FI_PROTO_CXI, FI_ADDR_CXI, 8, 4, kGenericTags >> 16, 0,
           FI_MR_ENDPOINT, 8, true, 200 * kGigabit, "0x17db"},
    // As in 1.22. From 2.3 it does without FI_CONTEXT2, which asks less of sharp.
    Device{"opx", "opx", "OPX-100", "hfi1_0", FI_PROTO_OPX, FI_ADDR_OPX, 33, 32, ~std::uint64_t{0},
           FI_CONTEXT2 | FI_ASYNC_IOV, 0, 0, false, 100 * kGigabit, "0x8086"},
    Device{"psm3-intel", "psm3", "RoCE-192.0.2.0/24", "irdma0", FI_PROTO_PSMX3, FI_ADDR_PSMX3, 40,
           40, kGenericTags >> 4, FI_CONTEXT, 0, 16, false, 100 * kGigabit, "0x8086"},
    Device{"psm3-mellanox", "psm3", "IB/OPA-0xfe80000000000000", "mlx5_0", FI_PROTO_PSMX3,
           FI_ADDR_PSMX3, 40, 40, kGenericTags >> 4, FI_CONTEXT, 0, 16, false, 200 * kGigabit,
           "0x15b3"},
    Device{"psm3-tcp", "psm3", "TCP-192.0.2.0/24", "eno1", FI_PROTO_PSMX3, FI_ADDR_PSMX3, 40, 40,
           kGenericTags >> 4, FI_CONTEXT, 0, 16, false, 25 * kGigabit, "0x8086"}};

const char* own_name() {
  Dl_info library{};
  ::dladdr(&kDevices, &library);
  const std::string_view path = library.dli_fname;
  return std::ranges::find_if(
             kDevices,
             [&](const Device& each) {
               return path.ends_with(std::string("mock-") + each.provider + "-fi.so");
             })
      ->provider;
}

bool is_present(const Device& device) {
  const char* present = std::getenv("SHARP_MOCK_DEVICES");
  return present != nullptr &&
         std::string_view(present).find(device.name) != std::string_view::npos &&
         std::string_view(device.provider) == own_name();
}

// The one whose fabric is open.
const Device*& open_device() {
  static const Device* device = nullptr;
  return device;
}

void set_text(char*& field, const char* text) {
  std::free(std::exchange(field, text != nullptr ? ::strdup(text) : nullptr));
}

// A provider reaches others as efa reaches shm.
fi_info* find_tcp(std::uint64_t caps) {
  fi_info* hints = fi_allocinfo();
  hints->caps = caps;
  hints->ep_attr->type = FI_EP_RDM;
  hints->domain_attr->threading = FI_THREAD_DOMAIN;
  set_text(hints->fabric_attr->prov_name, sharp::test::plain_tcp());
  const char* address = std::getenv("SHARP_MOCK_ADDRESS");
  fi_info* list = nullptr;
  fi_getinfo(sharp::abi::kInnerVersion, address != nullptr ? address : "127.0.0.1", nullptr,
             FI_SOURCE | sharp::abi::kIncludeHidden, hints, &list);
  fi_info* found = list;
  while (found != nullptr &&
         std::strcmp(found->fabric_attr->prov_name, sharp::test::plain_tcp()) != 0) {
    found = found->next;
  }
  found = found != nullptr ? fi_dupinfo(found) : nullptr;
  fi_freeinfo(list);
  fi_freeinfo(hints);
  return found;
}

// An object of tcp's gets a copy of its table, with some functions replaced.
template <class Table>
Table*& original() {
  static Table* table = nullptr;
  return table;
}

template <class Table>
void intercept(Table*& table, void (*edit)(Table&)) {
  static Table copy;
  original<Table>() = table;
  copy = *table;
  copy.size = sizeof copy;
  edit(copy);
  table = &copy;
}

// The name of an endpoint is 16 bits of its address and its port, both inverted, and then filler.
using Name = std::array<std::uint8_t, 64>;

int give_name(const sockaddr_in& address, std::uint8_t tail, void* to, std::size_t* size) {
  const Device& device = *open_device();
  const std::uint32_t head = ~(ntohl(address.sin_addr.s_addr) << 16 | address.sin_port);
  Name name{};
  std::fill(name.begin() + static_cast<std::ptrdiff_t>(device.kept_size), name.end(), tail);
  std::memcpy(name.data(), &head, sizeof head);
  std::memcpy(to, name.data(), std::min(*size, device.address_size));
  return std::exchange(*size, device.address_size) < device.address_size ? -FI_ETOOSMALL : 0;
}

sockaddr_in& own_socket() {
  static sockaddr_in address;
  return address;
}

sockaddr_in socket_in(const void* name) {
  std::uint32_t head = 0;
  std::memcpy(&head, name, sizeof head);
  sockaddr_in address = own_socket();
  address.sin_port = static_cast<std::uint16_t>(~head);
  address.sin_addr.s_addr = htonl((ntohl(address.sin_addr.s_addr) & 0xffff0000) | ~head >> 16);
  return address;
}

void edit_av(fi_ops_av& t) {
  t.insert = [](fid_av* av, const void* name, std::size_t count, auto... rest) {
    const sockaddr_in address = socket_in(name);
    return count == 1 ? original<fi_ops_av>()->insert(av, &address, 1, rest...) : -FI_ENOSYS;
  };
  t.lookup = [](fid_av* av, fi_addr_t at, void* name, std::size_t* size) {
    sockaddr_in address{};
    std::size_t length = sizeof address;
    const int result = original<fi_ops_av>()->lookup(av, at, &address, &length);
    return result != 0 ? result : give_name(address, 0, name, size);
  };
  t.straddr = [](fid_av*, const void* name, char* text, std::size_t* size) -> const char* {
    const int length =
        std::snprintf(text, *size, "%s://%x", open_device()->provider, socket_in(name).sin_port);
    *size = static_cast<std::size_t>(length) + 1;
    return text;
  };
}

void edit_cm(fi_ops_cm& t) {
  t.getname = [](fid* endpoint, void* name, std::size_t* size) {
    sockaddr_in address{};
    std::size_t length = sizeof address;
    const int result = original<fi_ops_cm>()->getname(endpoint, &address, &length);
    return result != 0 ? result : give_name(address, 1, name, size);
  };
}

template <auto Post>
ssize_t post_tagged(fid_ep* endpoint, const fi_msg_tagged* given, std::uint64_t flags) {
  const Device& device = *open_device();
  const std::uint64_t valid = device.tag_format | device.tag_format >> 1;
  if (((given->tag | given->ignore) & ~valid) != 0) return -FI_EINVAL;
  if ((device.mode & (FI_CONTEXT | FI_CONTEXT2)) != 0) {
    if (given->context == nullptr) return -FI_EINVAL;
    std::memset(given->context, 0xa5,
                (device.mode & FI_CONTEXT2) != 0 ? sizeof(fi_context2) : sizeof(fi_context));
  }
  fi_msg_tagged message = *given;  // 1.17's net keeps the highest bit for itself.
  message.tag = (given->tag << 1 >> 1) | (given->tag >> 63 << 62);
  return (original<fi_ops_tagged>()->*Post)(endpoint, &message, flags);
}

void edit_tagged(fi_ops_tagged& t) {
  t.sendmsg = post_tagged<&fi_ops_tagged::sendmsg>;
  t.recvmsg = post_tagged<&fi_ops_tagged::recvmsg>;
}

// With FI_MR_ENDPOINT a region has no key until it has been bound to an endpoint and enabled.
struct Region {
  std::uint64_t key = 0;
  bool is_bound = false;
};

std::map<const fid*, Region>& regions() {
  static std::map<const fid*, Region> all;
  return all;
}

void edit_region(fi_ops& t) {
  t.bind = [](fid* region, fid* to, std::uint64_t) {
    regions()[region].is_bound =
        to->fclass == FI_CLASS_EP && reinterpret_cast<fid_ep*>(to)->cm->getname != nullptr &&
        reinterpret_cast<fid_ep*>(to)->tagged->sendmsg == post_tagged<&fi_ops_tagged::sendmsg>;
    return regions()[region].is_bound ? 0 : -FI_EINVAL;
  };
  t.control = [](fid* region, int command, void*) {
    if (command != FI_ENABLE || !regions()[region].is_bound) return -FI_EINVAL;
    reinterpret_cast<fid_mr*>(region)->key = regions()[region].key;
    return 0;
  };
}

void edit_registration(fi_ops_mr& t) {
  t.regv = [](fid* domain, const iovec* iov, std::size_t count, std::uint64_t access,
              std::uint64_t offset, std::uint64_t key, std::uint64_t flags, fid_mr** region,
              void* context) {
    const int result = original<fi_ops_mr>()->regv(domain, iov, count, access, offset, key, flags,
                                                   region, context);
    if (result != 0) return result;
    regions()[&(*region)->fid] = {std::exchange((*region)->key, FI_KEY_NOTAVAIL)};
    intercept((*region)->fid.ops, edit_region);
    return 0;
  };
}

bool has_own_key(const auto& attr) {
  return !open_device()->has_auth_key ||
         (attr.auth_key != nullptr && attr.auth_key_size == open_device()->auth_key_size);
}

// Calls `open` with the entry of tcp's that is behind `info`.
int with_tcp(const fi_info& info, auto open) {
  fi_info* tcp = find_tcp(info.caps);
  if (tcp == nullptr) return -FI_ENODATA;
  std::memcpy(&own_socket(), tcp->src_addr, sizeof(sockaddr_in));
  const int result = open(tcp);
  fi_freeinfo(tcp);
  return result;
}

void edit_domain(fi_ops_domain& t) {
  t.av_open = [](fid_domain* domain, fi_av_attr* attr, fid_av** av, void* context) {
    const int result = original<fi_ops_domain>()->av_open(domain, attr, av, context);
    if (result == 0) intercept((*av)->ops, edit_av);
    return result;
  };
  t.endpoint = [](fid_domain* domain, fi_info* info, fid_ep** endpoint, void* context) {
    const auto open = [&](fi_info* entry) {
      return original<fi_ops_domain>()->endpoint(domain, entry, endpoint, context);
    };
    if (info->ep_attr->type != FI_EP_RDM) return open(info);  // One of tcp's own connections.
    const int result = has_own_key(*info->ep_attr) ? with_tcp(*info, open) : -FI_EACCES;
    if (result != 0) return result;
    intercept((*endpoint)->cm, edit_cm);
    intercept((*endpoint)->tagged, edit_tagged);
    return 0;
  };
}

void edit_fabric(fi_ops_fabric& t) {
  t.domain = [](fid_fabric* fabric, fi_info* info, fid_domain** domain, void* context) {
    if (!has_own_key(*info->domain_attr)) return -FI_EACCES;
    const int result = with_tcp(*info, [&](fi_info* tcp) {
      return original<fi_ops_fabric>()->domain(fabric, tcp, domain, context);
    });
    if (result != 0) return result;
    intercept((*domain)->ops, edit_domain);
    if ((open_device()->mr_mode & FI_MR_ENDPOINT) != 0) intercept((*domain)->mr, edit_registration);
    return 0;
  };
}

int open_fabric(fi_fabric_attr* attr, fid_fabric** fabric, void* context) {
  const auto* device = std::ranges::find_if(kDevices, [&](const Device& each) {
    return is_present(each) && std::strcmp(each.fabric, attr->name) == 0;
  });
  if (device == kDevices.end()) return -FI_ENODATA;
  open_device() = device;
  const int result =
      with_tcp({}, [&](fi_info* tcp) { return fi_fabric(tcp->fabric_attr, fabric, context); });
  if (result == 0) intercept((*fabric)->ops, edit_fabric);
  return result;
}

// opx lists FI_ASYNC_IOV whatever the hints say.
bool satisfies(const Device& device, const fi_info& hints) {
  const auto has_key_size = [&](std::size_t size) {
    return size == 0 || size == device.auth_key_size;
  };
  return (device.tag_format != 0 || (hints.caps & FI_TAGGED) == 0) &&
         (device.mode & ~FI_ASYNC_IOV & ~hints.mode) == 0 &&
         (device.mr_mode & ~hints.domain_attr->mr_mode) == 0 &&
         (hints.addr_format == FI_FORMAT_UNSPEC || hints.addr_format == device.addr_format) &&
         (hints.ep_attr->type == FI_EP_UNSPEC || hints.ep_attr->type == FI_EP_RDM) &&
         has_key_size(hints.ep_attr->auth_key_size) &&
         has_key_size(hints.domain_attr->auth_key_size);
}

// fi_dupinfo and fi_freeinfo go through a NIC's own functions, so all entries can share one.
fid_nic* nic_of(const Device& device) {
  struct Nic {
    fi_ops ops{};
    fi_device_attr device{};
    fi_bus_attr bus{};
    fi_link_attr link{};
    fid_nic nic{};
  };
  static std::array<Nic, kDevices.size()> nics;
  Nic& own = nics.at(static_cast<std::size_t>(&device - kDevices.data()));
  own.ops.size = sizeof own.ops;
  own.ops.close = [](fid*) { return 0; };
  own.ops.control = [](fid* nic, int command, void* copy) {
    if (command != FI_DUP) return -FI_ENOSYS;
    *static_cast<fid**>(copy) = nic;
    return 0;
  };
  own.device.vendor_id = const_cast<char*>(device.vendor);  // NOLINT(*-const-cast)
  own.link.speed = device.speed;
  own.link.state = FI_LINK_UP;
  own.nic = {{FI_CLASS_NIC, nullptr, &own.ops}, &own.device, &own.bus, &own.link, nullptr};
  return &own.nic;
}

void disguise(fi_info& entry, const Device& device) {
  entry.mode = entry.tx_attr->mode = entry.rx_attr->mode = device.mode;
  entry.addr_format = device.addr_format;
  entry.src_addrlen = device.address_size;
  std::free(std::exchange(entry.src_addr, std::calloc(1, device.address_size)));
  entry.nic = nic_of(device);
  entry.ep_attr->protocol = device.protocol;
  entry.ep_attr->mem_tag_format = device.tag_format;
  entry.ep_attr->auth_key_size = entry.domain_attr->auth_key_size = device.auth_key_size;
  for (std::uint8_t** key : {&entry.ep_attr->auth_key, &entry.domain_attr->auth_key}) {
    if (device.has_auth_key) {
      *key = static_cast<std::uint8_t*>(std::calloc(1, device.auth_key_size));
    }
  }
  entry.domain_attr->mr_mode = device.mr_mode;
  set_text(entry.domain_attr->name, device.domain);
  set_text(entry.fabric_attr->name, device.fabric);
  set_text(entry.fabric_attr->prov_name, nullptr);
}

int get_info(std::uint32_t /*version*/, const char* /*node*/, const char* /*service*/,
             std::uint64_t flags, const fi_info* hints, fi_info** list) {
  *list = nullptr;
  if (hints == nullptr || (flags & sharp::abi::kCoreProvidersOnly) != 0) return -FI_ENODATA;
  fi_info** end = list;
  for (const Device& device : kDevices) {
    if (!is_present(device) || !satisfies(device, *hints)) continue;
    *end = find_tcp(hints->caps);
    if (*end == nullptr) break;
    disguise(**end, device);
    end = &(*end)->next;
  }
  return *list != nullptr ? 0 : -FI_ENODATA;
}

}  // namespace
// NOLINTEND(*-no-malloc, concurrency-mt-unsafe)

// Of two providers with one name, libfabric keeps the one with the higher version.
extern "C" [[gnu::visibility("default")]] fi_provider* fi_prov_ini() {
  static fi_provider provider{FI_VERSION(9999, 0), fi_version(), {}, own_name(), get_info,
                              open_fabric,         [] {}};
  return &provider;
}
