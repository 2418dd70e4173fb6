/* Long sums, to the second of which the last rank comes only once a file named "go" exists. */

#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char** argv) {
  enum { COUNT = 1 << 18 };
  static int ones[COUNT], sums[COUNT];
  int rank = 0, ranks = 0, wrong = 0;
  if (MPI_Init(&argc, &argv) != MPI_SUCCESS) return 3;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  for (int i = 0; i < COUNT; ++i) ones[i] = 1;
  for (int call = 0; call < 2; ++call) {
    while (call == 1 && rank == ranks - 1 && access("go", F_OK) != 0) usleep(10000);
    MPI_Allreduce(call == 0 ? ones : MPI_IN_PLACE, sums, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  }
  for (int i = 0; i < COUNT; ++i) wrong |= sums[i] != ranks * ranks;
  MPI_Finalize();
  fputs(wrong ? "wrong\n" : "right\n", stdout); /* In one write, since ranks share the pipe. */
  return wrong;
}
