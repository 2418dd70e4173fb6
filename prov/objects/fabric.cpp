#include "prov/objects/fabric.hpp"

#include <algorithm>
#include <span>

#include "prov/entry.hpp"
#include "prov/inner/inner.hpp"
#include "prov/objects/domain.hpp"
#include "prov/objects/eq.hpp"
#include "prov/wait/wait_set.hpp"

namespace sharp::prov {

Fabric::Fabric(void* context) : Shared("fabric", "domains and EQs") {
  set_table(ops, [](fi_ops_fabric& t) {
    t.domain = Method<&Fabric::open_domain>::call;
    t.eq_open = Method<&Fabric::open_eq>::call;
    t.passive_ep = unsupported;
    t.wait_open = Method<&Fabric::open_wait_set>::call;
    t.trywait = Function<try_wait>::call;
  });
  fid = {FI_CLASS_FABRIC, context, fid_ops<Fabric>()};
}

int Fabric::open(fi_fabric_attr* attr, fid_fabric** fabric, void* context) {
  if (const InnerProvider* inner = InnerProvider::current()) {
    return inner->stand_in_fabric(*attr, fabric, context);
  }
  require_argument(fabric, "fi_fabric", "fabric");
  *fabric = new Fabric(context);
  return 0;
}

int Fabric::open_domain(fi_info* info, fid_domain** domain, void* context) {
  require_argument(domain, "fi_domain", "domain");
  *domain = new Domain(*this, info, context);
  return 0;
}

int Fabric::open_eq(fi_eq_attr* attr, fid_eq** eq, void* context) {
  require_argument(attr, "fi_eq_open", "attr");
  require_argument(eq, "fi_eq_open", "eq");
  *eq = new EventQueue(*this, *attr, context);
  return 0;
}

int Fabric::open_wait_set(fi_wait_attr* attr, fid_wait** set) {
  require_argument(attr, "fi_wait_open", "attr");
  require_argument(set, "fi_wait_open", "waitset");
  *set = new WaitSet(*this, *attr);
  return 0;
}

int Fabric::try_wait(fid_fabric* /*fabric*/, ::fid** objects, int count) {
  if (count > 0) require_argument(objects, "fi_trywait", "fids");
  for (::fid* object : std::span(objects, static_cast<std::size_t>(std::max(count, 0)))) {
    if (const int result = try_wait_on(object); result != 0) return result;
  }
  return 0;
}

}  // namespace sharp::prov
