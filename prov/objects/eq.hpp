#pragma once

#include <rdma/fi_eq.h>

#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "prov/objects/fabric.hpp"
#include "prov/wait/wait_object.hpp"
#include "prov/wait/waiting.hpp"

namespace sharp::prov {

class Endpoint;

// Reports joins. Reading it drives the endpoints that have a join under way, and no others, so
// that a thread which merely watches it does not enter their domain.
class EventQueue : public FabricObject<fid_eq>, public Shared {
 public:
  EventQueue(Fabric& fabric, const fi_eq_attr& attr, void* context);
  ~EventQueue() { wait_.leave_set(); }

  int control(int command, void* argument);
  ssize_t read(std::uint32_t* event, void* buffer, std::size_t size, std::uint64_t flags);
  ssize_t wait_and_read(std::uint32_t* event, void* buffer, std::size_t size, int timeout,
                        std::uint64_t flags);
  ssize_t read_error(fi_eq_err_entry* entry, std::uint64_t flags);
  ssize_t write(std::uint32_t event, const void* buffer, std::size_t size, std::uint64_t flags);
  int try_wait();

  void add(Endpoint& endpoint);
  void remove(Endpoint& endpoint);

 private:
  struct Event {
    std::uint32_t type;
    std::vector<std::byte> data;
    std::optional<std::string> error;  // With it, `data` is a fi_eq_err_entry.
  };

  Polled progress();
  void update_wait_fd();
  ssize_t take(std::uint32_t* event, void* buffer, std::size_t size, std::uint64_t flags);

  Use<Fabric> fabric_;

  // Taken before a domain's lock while making progress, and after it while binding or closing.
  // That cannot deadlock, because progress only tries the domain's lock.
  std::mutex endpoints_mutex_;
  std::vector<Endpoint*> endpoints_;

  std::mutex events_mutex_;  // No other lock is taken under it.
  std::deque<Event> events_;
  WaitObject wait_;
  ErrorText error_text_;
};

}  // namespace sharp::prov
