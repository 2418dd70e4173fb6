// Preloaded into sharp-bench, this makes each allreduce one element short.

#include <dlfcn.h>
#include <rdma/fi_collective.h>

#include <cstddef>

namespace {

// NOLINTBEGIN(cppcoreguidelines-avoid-non-const-global-variables)
fi_ops_fabric fabric_ops;
fi_ops_domain domain_ops;
fi_ops_collective collective_ops;
// NOLINTEND(cppcoreguidelines-avoid-non-const-global-variables)

// Points `ops` at a copy of its table, and returns the original.
template <class Table>
Table* swap_table(Table*& ops, Table& copy) {
  Table* original = ops;
  copy = *ops;
  ops = &copy;
  return original;
}

void shorten_allreduce(fid_ep& endpoint) {
  static const fi_ops_collective* real = swap_table(endpoint.collective, collective_ops);
  collective_ops.allreduce = [](fid_ep* ep, const void* input, std::size_t count, auto... rest) {
    return real->allreduce(ep, input, count - 1, rest...);
  };
}

void watch_endpoints(fid_domain& domain) {
  static const fi_ops_domain* real = swap_table(domain.ops, domain_ops);
  domain_ops.endpoint = [](fid_domain* self, fi_info* info, fid_ep** ep, void* context) {
    const int result = real->endpoint(self, info, ep, context);
    if (result == 0) shorten_allreduce(**ep);
    return result;
  };
}

void watch_domains(fid_fabric& fabric) {
  static const fi_ops_fabric* real = swap_table(fabric.ops, fabric_ops);
  fabric_ops.domain = [](fid_fabric* self, fi_info* info, fid_domain** domain, void* context) {
    const int result = real->domain(self, info, domain, context);
    if (result == 0) watch_endpoints(**domain);
    return result;
  };
}

}  // namespace

// The first call is the program's own; those of the providers follow.
int fi_fabric(fi_fabric_attr* attr, fid_fabric** fabric, void* context) {
  static int calls = 0;
  const bool is_first = calls++ == 0;
  const auto real =
      reinterpret_cast<decltype(&fi_fabric)>(::dlvsym(RTLD_NEXT, "fi_fabric", "FABRIC_1.1"));
  const int result = real(attr, fabric, context);
  if (result == 0 && is_first) watch_domains(**fabric);
  return result;
}
