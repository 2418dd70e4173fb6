/* Jobs for trace_test.sh: one that finishes, and some that hang. Usage: traced SCENARIO */

#include <mpi.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static int rank, size;
static double in = 1, out;

static void require(int condition, const char* what) {
  if (condition) return;
  fprintf(stderr, "rank %d: %s\n", rank, what);
  MPI_Abort(MPI_COMM_WORLD, 1);
}

/* Its ranks are the job's, backwards. */
static MPI_Comm reversed(void) {
  MPI_Comm comm;
  MPI_Comm_split(MPI_COMM_WORLD, 0, size - rank, &comm);
  return comm;
}

static void receive_from(int source, int tag, MPI_Comm comm) {
  out = 0;
  MPI_Recv(&out, 1, MPI_DOUBLE, source, tag, comm, MPI_STATUS_IGNORE);
  require(out == in, "a message is wrong");
}

static void sleep_for_ever(void) {
  for (;;) pause();
}

__attribute__((noinline)) static void site_a(void) {
  MPI_Allreduce(&in, &out, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  require(out == size, "the sum is wrong");
}

__attribute__((noinline)) static void site_b(void) {
  MPI_Allreduce(&in, &out, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  require(out == 1, "the maximum is wrong");
}

/* On 2 ranks. Each call is made once by each, with a tag of its own. */
static void each_call(void) {
  static char space[MPI_BSEND_OVERHEAD + sizeof in];
  MPI_Comm comm = reversed();
  const int peer = rank; /* There. */
  MPI_Request requests[2];
  MPI_Message message;
  int index, count;

  MPI_Buffer_attach(space, sizeof space);
  MPI_Bsend(&in, 1, MPI_DOUBLE, peer, 1, comm);
  MPI_Probe(peer, 1, comm, MPI_STATUS_IGNORE);
  receive_from(peer, 1, comm);

  MPI_Isend(&in, 1, MPI_DOUBLE, peer, 2, comm, requests);
  MPI_Mprobe(peer, 2, comm, &message, MPI_STATUS_IGNORE);
  MPI_Mrecv(&out, 1, MPI_DOUBLE, &message, MPI_STATUS_IGNORE);
  for (int done = 0; !done;) MPI_Test(requests, &done, MPI_STATUS_IGNORE);

  MPI_Irecv(&out, 1, MPI_DOUBLE, peer, 3, comm, requests);
  MPI_Sendrecv(&in, 1, MPI_DOUBLE, peer, 4, &count, 0, MPI_INT, MPI_PROC_NULL, 4, comm,
               MPI_STATUS_IGNORE);
  double swapped;
  MPI_Sendrecv_replace(&swapped, 1, MPI_DOUBLE, MPI_PROC_NULL, 4, peer, 4, comm, MPI_STATUS_IGNORE);
  require(swapped == in, "the exchange is wrong");
  MPI_Rsend(&in, 1, MPI_DOUBLE, peer, 3, comm);
  MPI_Wait(requests, MPI_STATUS_IGNORE);

  MPI_Recv_init(&out, 1, MPI_DOUBLE, peer, 5, comm, requests);
  requests[1] = MPI_REQUEST_NULL;
  MPI_Start(requests);
  MPI_Ssend(&in, 1, MPI_DOUBLE, peer, 5, comm);
  MPI_Waitany(2, requests, &index, MPI_STATUS_IGNORE);
  MPI_Start(requests);
  MPI_Send(&in, 1, MPI_DOUBLE, peer, 5, comm);
  MPI_Status statuses[2];
  int indices[2];
  MPI_Waitsome(2, requests, &count, indices, statuses);
  MPI_Request_free(requests);

  MPI_Irecv(&out, 1, MPI_DOUBLE, peer, 6, comm, requests);
  MPI_Issend(&in, 1, MPI_DOUBLE, peer, 6, comm, requests + 1);
  MPI_Waitall(2, requests, statuses);
#ifndef OPEN_MPI
  if (rank == 0) MPI_Send_c(&in, 1, MPI_DOUBLE, peer, 7, comm);
  if (rank == 1) MPI_Recv_c(&out, 1, MPI_DOUBLE, peer, 7, comm, MPI_STATUS_IGNORE);
#endif

  /* The provider never takes the collectives of an intercommunicator. */
  MPI_Comm across;
  MPI_Intercomm_create(MPI_COMM_SELF, 0, MPI_COMM_WORLD, 1 - rank, 8, &across);
  MPI_Barrier(across);
  for (int i = 0; i < 10; ++i) {
    site_a();
    site_b();
  }
}

/* Rank 0 waits for rank 1 twice, and then both compute while a collective is under way. */
static void split(void) {
  enum { kPause = 200000 };
  if (rank == 1) usleep(kPause);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 1) usleep(kPause);
  if (rank == 1) MPI_Send(&in, 1, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD);
  if (rank == 0) receive_from(1, 0, MPI_COMM_WORLD);
  MPI_Request request;
  MPI_Iallreduce(&in, &out, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD, &request);
  usleep(kPause);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void* exchange_often(void* comm) {
  for (int i = 0; i < 50; ++i) {
    double got = 0, sum = 0;
    MPI_Request request;
    MPI_Irecv(&got, 1, MPI_DOUBLE, 1 - rank, 0, *(MPI_Comm*)comm, &request);
    MPI_Send(&in, 1, MPI_DOUBLE, 1 - rank, 0, *(MPI_Comm*)comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Allreduce(&got, &sum, 1, MPI_DOUBLE, MPI_SUM, *(MPI_Comm*)comm);
    require(sum == 2, "a thread's sum is wrong");
  }
  return NULL;
}

static void threads(void) {
  MPI_Comm comms[2];
  pthread_t other;
  MPI_Comm_dup(MPI_COMM_WORLD, comms);
  MPI_Comm_dup(MPI_COMM_WORLD, comms + 1);
  require(pthread_create(&other, NULL, exchange_often, comms) == 0, "no thread");
  exchange_often(comms + 1);
  pthread_join(other, NULL);
}

/* Rank 1 goes astray before the first collective of a duplicate. */
static void late(void) {
  MPI_Comm comm;
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  if (rank == 1) sleep_for_ever();
  MPI_Allreduce(&in, &out, 1, MPI_DOUBLE, MPI_SUM, comm);
}

/* Rank 0 waits for all, rank 1 for rank 2, and rank 2 for rank 0. */
static void cycle(void) {
  MPI_Comm comm = reversed();
  MPI_Request request;
  if (rank == 0) site_a();
  if (rank == 1) receive_from(0, 7, comm);
  if (rank != 2) return;
  MPI_Irecv(&out, 1, MPI_DOUBLE, 0, 8, MPI_COMM_WORLD, &request);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* Ranks 0 and 1 wait for each other, but rank 2 could release them. */
static void stopped(void) {
  if (rank == 0) receive_from(MPI_ANY_SOURCE, 0, MPI_COMM_WORLD);
  if (rank == 1) receive_from(0, 0, MPI_COMM_WORLD);
  while (rank == 2) raise(SIGSTOP);
}

/* Rank 1 goes on to MPI_Finalize. */
static void unsent(void) {
  if (rank == 0) receive_from(1, 0, MPI_COMM_WORLD);
}

int main(int argc, char** argv) {
  const struct {
    const char* name;
    void (*run)(void);
  } scenarios[] = {{"each-call", each_call}, {"split", split}, {"threads", threads},
                   {"late", late},           {"cycle", cycle}, {"stopped", stopped},
                   {"unsent", unsent}};
  if (argc != 2) return 2;
  const char* name = argv[1];
  int level = strcmp(name, "threads") == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
  MPI_Init_thread(&argc, &argv, level, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; ++i) {
    if (strcmp(name, scenarios[i].name) != 0) continue;
    scenarios[i].run();
    return MPI_Finalize();
  }
  return MPI_Abort(MPI_COMM_WORLD, 2);
}
