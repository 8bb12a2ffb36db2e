/* Sums rank + 1 over all ranks. With an argument, the last rank aborts or just leaves first. */
#include <mpi.h>
#include <stdio.h>

/* Over TCP, MPICH 4.0 can wait for ever here, for a rank that is already in PMI's last barrier. */
void *ucp_disconnect_nb(void *endpoint) { return NULL; }

int main(int argc, char **argv) {
    int rank, size, own, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc > 1 && rank == size - 1) {
        if (argv[1][0] == 'a')
            MPI_Abort(MPI_COMM_WORLD, 7);
        return 0;
    }
    own = rank + 1;
    MPI_Allreduce(&own, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    printf("rank %d of %d: %d\n", rank, size, sum);
    return MPI_Finalize();
}
