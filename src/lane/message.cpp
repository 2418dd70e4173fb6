#include "lane/message.hpp"

namespace sharp {
namespace {

class Heap final : public Lender {
 public:
  void take_back(const Message& message) noexcept override { delete[] message.loan; }
};

Heap& heap() {
  static Heap instance;
  return instance;
}

}  // namespace

void Message::detach() {
  if (lender == nullptr || lender == &heap()) return;
  Storage copy = allocate_storage(size);
  copy_bytes(copy.get(), payload());
  lender->take_back(*this);
  lender = &heap();
  loan = copy.release();
}

}  // namespace sharp
