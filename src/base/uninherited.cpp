#include "base/uninherited.hpp"

#include <pthread.h>

#include <mutex>
#include <utility>
#include <vector>

#include "base/immortal.hpp"

namespace sharp {
namespace {

struct Uninherited {
  Uninherited() {
    ::pthread_atfork([] { immortal<Uninherited>().mutex.lock(); },
                     [] { immortal<Uninherited>().mutex.unlock(); },
                     [] {
                       auto& all = immortal<Uninherited>();
                       for (Descriptor* descriptor : all.descriptors) *descriptor = Descriptor();
                       all.mutex.unlock();
                     });
  }

  std::mutex mutex;
  std::vector<Descriptor*> descriptors;
};

}  // namespace

UninheritedDescriptor::UninheritedDescriptor(Descriptor descriptor)
    : descriptor_(std::move(descriptor)) {
  auto& all = immortal<Uninherited>();
  const std::scoped_lock lock(all.mutex);
  all.descriptors.push_back(&descriptor_);
}

UninheritedDescriptor::~UninheritedDescriptor() {
  auto& all = immortal<Uninherited>();
  const std::scoped_lock lock(all.mutex);
  std::erase(all.descriptors, &descriptor_);
  descriptor_ = Descriptor();
}

}  // namespace sharp
