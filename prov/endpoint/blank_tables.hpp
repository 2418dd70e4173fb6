#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>

#include "prov/entry.hpp"

// Tables that support nothing, for each kind of endpoint to start from.
namespace sharp::prov {

constexpr fi_ops_ep blank_general_table() {
  auto t = sized_table<fi_ops_ep>();
  t.cancel = unsupported;
  t.getopt = unsupported;
  t.setopt = unsupported;
  t.tx_ctx = unsupported;
  t.rx_ctx = unsupported;
  t.rx_size_left = unsupported;
  t.tx_size_left = unsupported;
  return t;
}

constexpr fi_ops_cm blank_connection_table() {
  auto t = sized_table<fi_ops_cm>();
  t.setname = unsupported;
  t.getname = unsupported;
  t.getpeer = unsupported;
  t.connect = unsupported;
  t.listen = unsupported;
  t.accept = unsupported;
  t.reject = unsupported;
  t.shutdown = unsupported;
  t.join = unsupported;
  return t;
}

}  // namespace sharp::prov
