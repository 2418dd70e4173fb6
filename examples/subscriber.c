/*
 * Subscribes to an endpoint's records, and prints each as it ends. The rest is the least that makes
 * something happen: a group of one, and an allreduce.
 *
 *     cc subscriber.c -lfabric -o subscriber
 *     FI_PROVIDER_PATH=/usr/local/lib/libfabric ./subscriber
 */
#include <inttypes.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_errno.h>
#include <sharp/ext.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void print_record(const struct sharp_trace_record* record, const char* text, void* out) {
  if (record->status == SHARP_UCS_INPROGRESS) return;
  const char* status = sharp_trace_status_name(record->status);
  const uint64_t time = record->end - record->begin;
  if (record->type == SHARP_TRACE_JOIN) {
    (void)fprintf(out, "join of %" PRIu32 ": %s in %" PRIu64 " ns\n", record->as.group.size, status,
                  time);
  } else if (record->type == SHARP_TRACE_COLLECTIVE) {
    (void)fprintf(out, "collective of %" PRIu64 " bytes by %s: %s in %" PRIu64 " ns\n",
                  record->as.collective.bytes, text, status, time);
  }
}

static void check(ssize_t result, const char* call) {
  if (result >= 0) return;
  (void)fprintf(stderr, "%s: %s\n", call, fi_strerror((int)-result));
  _Exit(1);
}
#define CHECK(call) check(call, #call)

static void reduce_alone(struct fid_ep* ep, struct fid_av* av, struct fid_eq* eq,
                         struct fid_cq* cq) {
  char name[256];
  size_t size = sizeof name;
  CHECK(fi_getname(&ep->fid, name, &size));
  CHECK(fi_av_insert(av, name, 1, NULL, 0, NULL));

  struct fid_av_set* set = NULL;
  struct fid_mc* group = NULL;
  uint32_t event = 0;
  struct fi_eq_entry joined;
  CHECK(fi_av_set(av, &(struct fi_av_set_attr){.stride = 1}, &set, NULL));
  CHECK(fi_join_collective(ep, FI_ADDR_NOTAVAIL, set, 0, &group, NULL));
  CHECK(fi_eq_sread(eq, &event, &joined, sizeof joined, -1, 0));

  double values[4] = {1, 2, 3, 4};
  struct fi_cq_entry done;
  CHECK(fi_allreduce(ep, values, 4, NULL, values, NULL, fi_mc_addr(group), FI_DOUBLE, FI_SUM, 0,
                     NULL));
  CHECK(fi_cq_sread(cq, &done, 1, NULL, -1));
  CHECK(fi_close(&group->fid));
  CHECK(fi_close(&set->fid));
}

int main(void) {
  struct fi_info* hints = fi_allocinfo();
  struct fi_info* info = NULL;
  CHECK(hints == NULL ? -FI_ENOMEM : 0);
  hints->caps = FI_COLLECTIVE;
  hints->fabric_attr->prov_name = strdup("sharp");
  CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));

  struct fid_fabric* fabric = NULL;
  struct fid_domain* domain = NULL;
  struct fid_eq* eq = NULL;
  struct fid_cq* cq = NULL;
  struct fid_av* av = NULL;
  struct fid_ep* ep = NULL;
  CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
  CHECK(fi_domain(fabric, info, &domain, NULL));
  CHECK(fi_eq_open(fabric, &(struct fi_eq_attr){.wait_obj = FI_WAIT_UNSPEC}, &eq, NULL));
  CHECK(fi_cq_open(domain, &(struct fi_cq_attr){.wait_obj = FI_WAIT_UNSPEC}, &cq, NULL));
  CHECK(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &av, NULL));
  CHECK(fi_endpoint(domain, info, &ep, NULL));

  /* All that subscribing takes. */
  struct sharp_ops_ep* ops = NULL;
  CHECK(fi_open_ops(&ep->fid, SHARP_OPS_EP, 0, (void**)&ops, NULL));
  CHECK(ops->subscribe(ep, print_record, stdout));

  CHECK(fi_ep_bind(ep, &eq->fid, 0));
  CHECK(fi_ep_bind(ep, &cq->fid, FI_TRANSMIT | FI_RECV));
  CHECK(fi_ep_bind(ep, &av->fid, 0));
  CHECK(fi_enable(ep));
  reduce_alone(ep, av, eq, cq);

  struct fid* opened[] = {&ep->fid, &av->fid, &cq->fid, &eq->fid, &domain->fid, &fabric->fid};
  for (size_t i = 0; i < sizeof opened / sizeof opened[0]; ++i) CHECK(fi_close(opened[i]));
  fi_freeinfo(info);
  fi_freeinfo(hints);
  return 0;
}
