#pragma once

#include <pthread.h>

#include <csignal>

#include "base/non_movable.hpp"

namespace sharp {

// The application's signals are not for us, and a new thread inherits its maker's mask.
class SignalsBlocked : NonMovable {
 public:
  SignalsBlocked() {
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &saved_);
  }
  ~SignalsBlocked() { ::pthread_sigmask(SIG_SETMASK, &saved_, nullptr); }

 private:
  sigset_t saved_{};
};

}  // namespace sharp
