/* Sits below the interposer, and prints as JSON what that has done with MPI's requests. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <mpi.h>
#include <stdio.h>

#define NEXT(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static long sends, bytes, longest, pending;
static MPI_Comm private;
static MPI_Request* latest_send; /* Until it is tested. */

int PMPI_Isend(const void* buf, int count, MPI_Datatype type, int to, int tag, MPI_Comm comm,
               MPI_Request* request) {
  if (comm != MPI_COMM_WORLD) {
    private = comm;
    ++sends, ++pending;
    latest_send = request;
    bytes += count;
    if (count > longest) longest = count;
  }
  return NEXT(PMPI_Isend)(buf, count, type, to, tag, comm, request);
}

int PMPI_Irecv(void* buf, int count, MPI_Datatype type, int from, int tag, MPI_Comm comm,
               MPI_Request* request) {
  pending += comm != MPI_COMM_WORLD;
  return NEXT(PMPI_Irecv)(buf, count, type, from, tag, comm, request);
}

int PMPI_Testsome(int count, MPI_Request requests[], int* done, int indices[],
                  MPI_Status statuses[]) {
  static __typeof__(&PMPI_Testsome) next;
  if (next == NULL) next = NEXT(PMPI_Testsome);
  const int code = next(count, requests, done, indices, statuses);
  if (*done > 0) pending -= *done;
  return code;
}

int PMPI_Test(MPI_Request* request, int* done, MPI_Status* status) {
  const int code = NEXT(PMPI_Test)(request, done, status);
  if (*done && request == latest_send) --pending;
  latest_send = NULL;
  return code;
}

int PMPI_Comm_free(MPI_Comm* comm) {
  if (sends > 0 && *comm == private) {
    dprintf(1, "{\"sends\": %ld, \"bytes\": %ld, \"longest\": %ld, \"pending\": %ld}\n", sends,
            bytes, longest, pending);
  }
  return NEXT(PMPI_Comm_free)(comm);
}
