#pragma once

#include <rdma/fi_errno.h>

#include <cstring>

namespace sharp {

// fi_strerror, for a process that may not have loaded libfabric. The code is positive.
inline const char* describe_fabric_error(int code) {
  if (code < FI_ERRNO_OFFSET) return std::strerror(code);  // NOLINT(*-mt-unsafe): safe in glibc.
  switch (code) {
    case FI_ETOOSMALL: return "Buffer too small";
    case FI_EOPBADSTATE: return "Not allowed in this state";
    case FI_EAVAIL: return "An error entry is available";
    case FI_EBADFLAGS: return "Unsupported flags";
    case FI_ENOEQ: return "No event queue";
    case FI_EDOMAIN: return "Wrong domain";
    case FI_ENOCQ: return "No completion queue";
    case FI_ECRC: return "CRC error";
    case FI_ETRUNC: return "Message truncated";
    case FI_ENOKEY: return "No such key";
    case FI_ENOAV: return "No address vector";
    case FI_EOVERRUN: return "Queue overrun";
    case FI_ENORX: return "No receive posted";
    default: return "Unspecified error";
  }
}

}  // namespace sharp
