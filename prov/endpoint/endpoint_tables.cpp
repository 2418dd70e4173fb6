// Where each call on an endpoint goes: to the collective endpoint, to the inner one, or nowhere.

#include "prov/endpoint/blank_tables.hpp"
#include "prov/endpoint/endpoint.hpp"
#include "prov/endpoint/forwarding.hpp"
#include "prov/entry.hpp"

namespace sharp::prov {
namespace {

template <auto Call, class... Args>
auto to_inner(fid* handle, Args... args) noexcept {
  return on_endpoint(handle, [&](Endpoint& endpoint) { return (endpoint.inner().*Call)(args...); });
}

}  // namespace

void Endpoint::install_tables() {
  set_table(ops, [](fi_ops_ep& t) {
    t = blank_general_table();
    t.cancel = Method<&Endpoint::cancel>::call;
    t.getopt = to_inner<&InnerEndpoint::get_option>;
    t.setopt = to_inner<&InnerEndpoint::set_option>;
  });
  set_table(cm, [](fi_ops_cm& t) {
    t = blank_connection_table();
    t.getname = to_inner<&InnerEndpoint::get_name>;
    t.join = Method<&Endpoint::join>::call;
  });
  forwarding::install_message_tables(*this);
  forwarding::install_access_tables(*this);
}

}  // namespace sharp::prov
