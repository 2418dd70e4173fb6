/*
 * Extensions of the sharp provider.
 *
 *     struct sharp_ops_ep *ops;
 *     int ret = fi_open_ops(&ep->fid, SHARP_OPS_EP, 0, (void **)&ops, NULL);
 *
 * But for subscribing, the endpoint must have FI_COLLECTIVE and be enabled. The calls return 0 or a
 * negative FI_ code, and follow the domain's threading model. Strings last as long as the provider
 * is loaded.
 */
#ifndef SHARP_EXT_H
#define SHARP_EXT_H

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <stddef.h>
#include <stdint.h>

#include "trace.h"

#ifdef __cplusplus
extern "C" {
#endif

#define SHARP_OPS_EP "sharp_ops_ep"

/* How a group runs a collective. A group that needs one lane only has it in both fields. */
struct sharp_choice {
  const char* algorithm;   /* As FI_SHARP_ALGO names it. */
  const char* local_lane;  /* Between ranks of one host. */
  const char* remote_lane; /* Between hosts. */
};

/* What one lane of an endpoint has carried for collectives: payload only, and no set-up. */
struct sharp_traffic {
  uint64_t sends;
  uint64_t sent_bytes;
  uint64_t receives;
  uint64_t received_bytes;
};

/* The counters are those of the verbs lane, and zero for the others. */
struct sharp_lane_state {
  const char* why_off; /* Null if the lane is on. It lasts as long as the endpoint. */
  uint64_t connections;
  uint64_t evictions;
  uint64_t failures;
  uint64_t registrations;
  uint64_t copied_bytes; /* Payload that the processor has copied, but for the shortest messages. */
};

/*
 * Sees a record when it begins, with the status SHARP_UCS_INPROGRESS, and again when it ends.
 * `text` is the record's, or empty. Both last only for the call, which runs on the data path, in
 * whichever thread is making progress, and must not call into libfabric.
 */
typedef void (*sharp_trace_callback)(const struct sharp_trace_record* record, const char* text,
                                     void* context);

/* Later releases add calls at the end only, so test for them with FI_CHECK_OP. */
struct sharp_ops_ep {
  size_t size;

  /* `bytes` is the size of `count` elements, taken to be floating point, and 0 for a barrier. */
  int (*choice)(struct fid_ep* ep, fi_addr_t coll_addr, enum fi_collective_op coll, size_t bytes,
                struct sharp_choice* choice);

  /* `lane` is "self" or a name that FI_SHARP_LANES takes. */
  int (*traffic)(struct fid_ep* ep, const char* lane, struct sharp_traffic* traffic);
  int (*lane_state)(struct fid_ep* ep, const char* lane, struct sharp_lane_state* state);

  /*
   * An endpoint may have any number of subscribers, with or without FI_SHARP_TRACE. One that comes
   * before fi_enable misses nothing. It is called until it unsubscribes, or fi_close returns.
   */
  int (*subscribe)(struct fid_ep* ep, sharp_trace_callback callback, void* context);
  int (*unsubscribe)(struct fid_ep* ep, sharp_trace_callback callback, void* context);

  /* How many rounds of messages the group's join took. */
  int (*join_rounds)(struct fid_ep* ep, fi_addr_t coll_addr, size_t* rounds);
};

#ifdef __cplusplus
}
#endif

#endif
