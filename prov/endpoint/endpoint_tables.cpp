// Where each call on an endpoint goes: to the collective endpoint, to the inner one, or nowhere.

#include "prov/coll/collective_table.hpp"
#include "prov/endpoint/blank_tables.hpp"
#include "prov/endpoint/endpoint.hpp"
#include "prov/endpoint/forwarding.hpp"
#include "prov/entry.hpp"

namespace sharp::prov {
namespace {

[[gnu::flatten]] ssize_t submit_collective(fid_ep* handle, const CollectiveCall& call) noexcept {
  return on_endpoint(handle, [&](Endpoint& endpoint) { return endpoint.submit(call); });
}

template <auto Call, class... Args>
auto to_inner(fid* handle, Args... args) noexcept {
  return on_endpoint(handle, [&](Endpoint& endpoint) { return (endpoint.inner().*Call)(args...); });
}

constexpr fi_ops_ep general_table() {
  fi_ops_ep t = blank_general_table();
  t.cancel = Method<&Endpoint::cancel>::call;
  t.getopt = to_inner<&InnerEndpoint::get_option>;
  t.setopt = to_inner<&InnerEndpoint::set_option>;
  return t;
}

constexpr fi_ops_cm connection_table() {
  fi_ops_cm t = blank_connection_table();
  t.getname = to_inner<&InnerEndpoint::get_name>;
  t.join = Method<&Endpoint::join>::call;
  return t;
}

}  // namespace

void Endpoint::install_tables() {
  ops = table_instance<general_table>();
  cm = table_instance<connection_table>();
  collective = table_instance<CollectiveTable<submit_collective>::make>();
  forwarding::install_message_tables(*this);
  forwarding::install_access_tables(*this);
}

}  // namespace sharp::prov
