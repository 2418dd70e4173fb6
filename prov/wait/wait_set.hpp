#pragma once

#include <rdma/fi_eq.h>

#include <mutex>
#include <vector>

#include "prov/objects/fabric.hpp"
#include "prov/wait/wait_object.hpp"

namespace sharp::prov {

// One descriptor for the descriptors of several CQs, counters and EQs.
class WaitSet : public FabricObject<fid_wait>, public Shared {
 public:
  WaitSet(Fabric& fabric, const fi_wait_attr& attr);

  int control(int command, void* argument) const { return own_.control(command, argument); }
  int wait(int timeout);
  int try_wait();

  void add(::fid& member, const WaitFd& fd);
  void remove(::fid& member, const WaitFd& fd) noexcept;

 private:
  Use<Fabric> fabric_;
  WaitObject own_;
  std::mutex mutex_;
  std::vector<::fid*> members_;
};

// fi_trywait, for one object of any kind.
int try_wait_on(fid* object);

}  // namespace sharp::prov
