/* A small program, for the tests to build in several ways. */

#include <mpi.h>
#include <stdio.h>

int main(int argc, char** argv) {
  enum { COUNT = 20000 };
  static int ones[COUNT], sums[COUNT];
  int ranks = 0, wrong = 0;
  MPI_Comm comm;
  if (MPI_Init(&argc, &argv) != MPI_SUCCESS) return 3;
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  MPI_Comm_dup(MPI_COMM_WORLD, &comm);
  for (int i = 0; i < COUNT; ++i) ones[i] = 1;
  for (int call = 0; call < 4; ++call) {
    const int count = call < 2 ? 1 : COUNT;
    MPI_Allreduce(ones, sums, count, MPI_INT, MPI_SUM, call < 3 ? MPI_COMM_WORLD : comm);
    wrong |= sums[count - 1] != ranks;
  }
  MPI_Gather(&ranks, 1, MPI_INT, sums, 1, MPI_INT, 0, MPI_COMM_WORLD);
  MPI_Comm_free(&comm);
  MPI_Finalize();
  fputs(wrong ? "wrong\n" : "right\n", stdout); /* In one write, since ranks share the pipe. */
  return wrong;
}
