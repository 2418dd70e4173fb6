#include "lane/message.hpp"

#include "base/immortal.hpp"

namespace sharp {
namespace {

class Copies final : public PayloadOwner {
 public:
  void release(const Message& message) noexcept override { delete[] message.data; }
};

}  // namespace

void Message::detach() {
  if (owner == nullptr || owner == &immortal<Copies>() || owner->is_zcopy()) return;
  Storage copy = allocate_storage(size);
  copy_bytes(copy.get(), payload());
  owner->release(*this);
  owner = &immortal<Copies>();
  data = copy.release();
}

}  // namespace sharp
