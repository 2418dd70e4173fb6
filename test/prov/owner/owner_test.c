/* <sharp/owner.h>, from a C program that does not link libfabric: two endpoints on a mock
 * transport. */

#include <dlfcn.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_endpoint.h>
#include <sharp/owner.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// NOLINTBEGIN(*-identifier-naming,*-non-const-global-variables,*-mt-unsafe): it is one thread of C.
#define REQUIRE(condition) \
  ((condition) ? (void)0   \
               : (fprintf(stderr, "FAILED at line %d: %s\n", __LINE__, #condition), exit(1)))

enum { RANKS = 2, MOST = 512, LONG = 300000 };

struct transfer {
  void* context; /* Null if the entry is free. */
  fi_addr_t owner, peer;
  uint64_t tag;
  void* buf;
  size_t size;
  int is_send, has_ended, err;
};

struct outcome {
  int has_ended, err;
  char reason[512];
};

struct rank {
  fi_addr_t address;
  struct fid_ep* ep;
  struct sharp_ops_ep* ops;
  struct fid_mc* group;
  int is_closing;
};

static struct transfer transfers[MOST];
static struct rank ranks[RANKS];
static int values[RANKS][LONG], sums[RANKS][LONG];
static size_t bytes_from_values, sent_at_once;

static void deliver(struct transfer* send);

static int start(struct rank* self, struct transfer transfer) {
  if (self->is_closing) return -FI_ESHUTDOWN;
  REQUIRE(self->ep == NULL || sharp_owner_poll(self->ep, SHARP_POLL_NESTED) == -FI_EBUSY);
  transfer.owner = self->address;
  for (int i = 0; i < MOST; ++i) {
    if (transfers[i].context != NULL) continue;
    transfers[i] = transfer;
    /* One rank's sends end at once if they can, and the others' only in a poll. */
    if (transfer.is_send && self == &ranks[1]) deliver(&transfers[i]);
    if (!transfers[i].has_ended) return 0;
    transfers[i].context = NULL;
    ++sent_at_once;
    return SHARP_SENT;
  }
  return -FI_EAGAIN;
}

static int send_to(void* self, fi_addr_t to, uint64_t tag, const void* buf, size_t size,
                   void* context) {
  return start(self, (struct transfer){.context = context,
                                       .peer = to,
                                       .tag = tag,
                                       .buf = (void*)buf,
                                       .size = size,
                                       .is_send = 1});
}

static int receive_from(void* self, fi_addr_t from, uint64_t tag, void* buf, size_t size,
                        void* context) {
  return start(self, (struct transfer){
                         .context = context, .peer = from, .tag = tag, .buf = buf, .size = size});
}

static void cancel(void* self, void* context) {
  (void)self;
  for (struct transfer* t = transfers; t < transfers + MOST; ++t) {
    if (t->context == context && !t->has_ended) t->has_ended = 1, t->err = FI_ECANCELED;
  }
}

static void deliver(struct transfer* send) {
  for (struct transfer* t = transfers; t < transfers + MOST; ++t) {
    if (t->context == NULL || t->is_send || t->has_ended || t->owner != send->peer ||
        t->tag != send->tag || (t->peer != FI_ADDR_UNSPEC && t->peer != send->owner)) {
      continue;
    }
    REQUIRE(send->size <= t->size);
    if (send->size > 0) memcpy(t->buf, send->buf, send->size);
    if ((uintptr_t)send->buf - (uintptr_t)values < sizeof values) bytes_from_values += send->size;
    t->size = send->size;
    t->has_ended = send->has_ended = 1;
    return;
  }
}

static size_t poll_ends(void* context, uint64_t flags, struct sharp_transfer_end* ends,
                        size_t room) {
  const struct rank* self = context;
  size_t count = 0;
  (void)flags;
  REQUIRE(sharp_owner_poll(self->ep, SHARP_POLL_NESTED) == -FI_EBUSY);
  for (struct transfer* t = transfers; t < transfers + MOST && count < room; ++t) {
    if (t->context == NULL || t->owner != self->address) continue;
    if (t->is_send && !t->has_ended) deliver(t);
    if (!t->has_ended) continue;
    ends[count++] = (struct sharp_transfer_end){t->context, t->size, t->err};
    t->context = NULL;
  }
  return count;
}

static void complete(void* self, void* context, int err, const char* reason) {
  struct outcome* outcome = context;
  (void)self;
  REQUIRE(!outcome->has_ended && (err != 0) == (reason != NULL));
  outcome->has_ended = 1;
  outcome->err = err;
  snprintf(outcome->reason, sizeof outcome->reason, "%s", err != 0 ? reason : "");
}

static void await(const struct outcome* outcomes, int count, int err) {
  for (int i = 0; i < count; ++i) {
    while (!outcomes[i].has_ended) {
      for (int rank = 0; rank < RANKS; ++rank) REQUIRE(sharp_owner_poll(ranks[rank].ep, 0) == 0);
    }
    REQUIRE(outcomes[i].err == err);
  }
}

static struct sharp_owner owner_of(struct rank* rank) {
  return (struct sharp_owner){sizeof(struct sharp_owner),
                              "mock",
                              SHARP_OWNER_THREADS,
                              rank,
                              send_to,
                              receive_from,
                              cancel,
                              poll_ends,
                              NULL,
                              complete};
}

static void refuses_bad_input(void) {
  char why[200] = "";
  struct fid_ep* ep = NULL;
  struct sharp_owner owner = owner_of(&ranks[0]);
  REQUIRE(sharp_owner_open(NULL, &ep, NULL, 0) == -FI_EINVAL);
  REQUIRE(sharp_owner_poll(NULL, 0) == -FI_EINVAL);
  owner.flags = 1 << 20;
  REQUIRE(sharp_owner_open(&owner, &ep, NULL, 0) == -FI_EBADFLAGS);
  owner.flags = 0;
  owner.poll = NULL;
  REQUIRE(sharp_owner_open(&owner, &ep, why, sizeof why) == -FI_EINVAL &&
          strstr(why, "owner.poll"));
  owner.poll = poll_ends;
  setenv("FI_SHARP_IFACE", "nonesuch", 1);
  REQUIRE(sharp_owner_open(&owner, &ep, why, sizeof why) == -FI_EINVAL && strstr(why, "nonesuch"));
  setenv("FI_SHARP_IFACE", "lo", 1);
}

static void open_and_join(void) {
  struct sharp_member members[RANKS];
  struct outcome joined[RANKS] = {{0}};
  uint64_t hosts[RANKS];
  for (int i = 0; i < RANKS; ++i) {
    struct rank* rank = &ranks[i];
    const struct sharp_owner owner = owner_of(rank);
    size_t size = sizeof members[i].name;
    setenv("FI_SHARP_HOST_ID", i == 0 ? "a" : "b", 1);
    hosts[i] = sharp_owner_host();
    members[i].address = rank->address = 70 + (fi_addr_t)i;
    REQUIRE(sharp_owner_open(&owner, &rank->ep, NULL, 0) == 0);
    REQUIRE(fi_getname(&rank->ep->fid, members[i].name, &size) == 0 && size == SHARP_NAME_SIZE);
    REQUIRE(fi_open_ops(&rank->ep->fid, SHARP_OPS_EP, 0, (void**)&rank->ops, NULL) == 0);
  }
  REQUIRE(hosts[0] != hosts[1]);
  REQUIRE(sharp_owner_join(ranks[0].ep, &members[1], 1, NULL, 0, &ranks[0].group, NULL) ==
          -FI_EINVAL);
  for (int i = 0; i < RANKS; ++i) {
    REQUIRE(sharp_owner_join(ranks[i].ep, members, RANKS, "key", 3, &ranks[i].group, &joined[i]) ==
            0);
  }
  await(joined, RANKS, 0);
}

static void start_sum(int i, size_t count, struct outcome* outcome) {
  for (size_t at = 0; at < count; ++at) values[i][at] = (int)at + i;
  REQUIRE(fi_allreduce(ranks[i].ep, values[i], count, NULL, sums[i], NULL,
                       fi_mc_addr(ranks[i].group), FI_INT32, FI_SUM, 0, outcome) == 0);
}

static void sum(size_t count) {
  struct outcome done[RANKS] = {{0}};
  for (int i = 0; i < RANKS; ++i) start_sum(i, count, &done[i]);
  await(done, RANKS, 0);
  for (size_t at = 0; at < count; ++at) {
    REQUIRE(sums[0][at] == 2 * (int)at + 1 && sums[1][at] == sums[0][at]);
  }
}

int main(void) {
  struct outcome canceled[RANKS] = {{0}};
  struct sharp_traffic traffic;
  refuses_bad_input();
  open_and_join();

  sum(1);
  sum(LONG);
  REQUIRE(ranks[0].ops->traffic(ranks[0].ep, "peer", &traffic) == 0 &&
          traffic.sent_bytes > sizeof sums[0]);
  REQUIRE(bytes_from_values >= sizeof values[0]); /* Long ones leave the caller's own buffers. */
  REQUIRE(sent_at_once > 0);

  start_sum(0, LONG, &canceled[0]);
  REQUIRE(fi_cancel(&ranks[0].ep->fid, &canceled[0]) == 0);
  await(canceled, 1, FI_ECANCELED);
  start_sum(1, LONG, &canceled[1]);
  await(canceled, RANKS, FI_ECANCELED);
  REQUIRE(strstr(canceled[1].reason, "rank 0 canceled"));

  for (int i = 0; i < RANKS; ++i) {
    ranks[i].is_closing = 1;
    REQUIRE(fi_close(&ranks[i].ep->fid) == 0 && fi_close(&ranks[i].group->fid) == 0);
  }
  REQUIRE(dlopen("libfabric.so.1", RTLD_LAZY | RTLD_NOLOAD) == NULL);
  return 0;
}
// NOLINTEND(*-identifier-naming,*-non-const-global-variables,*-mt-unsafe)
