#pragma once

namespace sharp::prov {

// A copy of one of another provider's tables of functions, to stand in for it. Functions that are
// put into the copy find their owner and the originals from it.
template <class Owner, class Functions>
struct FunctionTable : Functions {
  // The table of a newer library may be longer, and rxm calls none of the added functions.
  FunctionTable(Owner& its_owner, Functions* functions)
      : Functions(*functions), owner(&its_owner), original(functions) {
    this->size = sizeof(Functions);
  }

  static FunctionTable& of(Functions* functions) { return *static_cast<FunctionTable*>(functions); }

  Owner* owner;
  Functions* original;
};

}  // namespace sharp::prov
