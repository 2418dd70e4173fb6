#pragma once

namespace sharp {

// The one T of the process, which is never destroyed. A host program's static destructors may close
// its endpoints after this library's have run.
template <class T>
T& immortal() {
  static union Holder {
    Holder() : value() {}
    ~Holder() {}
    T value;
  } holder;
  return holder.value;
}

}  // namespace sharp
