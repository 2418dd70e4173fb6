#include "lane/message.hpp"

#include "base/immortal.hpp"

namespace sharp {
namespace {

class Copies final : public Lender {
 public:
  void take_back(const Message& message) noexcept override { delete[] message.loan; }
};

}  // namespace

void Message::detach() {
  if (lender == nullptr || lender == &immortal<Copies>() || lender->is_zcopy()) return;
  Storage copy = allocate_storage(size);
  copy_bytes(copy.get(), payload());
  lender->take_back(*this);
  lender = &immortal<Copies>();
  loan = copy.release();
}

}  // namespace sharp
