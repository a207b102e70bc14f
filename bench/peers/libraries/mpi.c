/* MPI_Bcast, or MPI_Allgather for all to all. Every rank must know how many are coming, so they go
 * in batches, which double until one lasts long enough. That one is reported. */
#include "../race.h"

#include <mpi.h>

static void exchange(const race_t *race, void *data)
{
    int size = (int)race->size;

    if (race->is_all_to_all) {
        MPI_Allgather(MPI_IN_PLACE, size, MPI_BYTE, data, size, MPI_BYTE, MPI_COMM_WORLD);
        race_touch(data, race->size * race->ranks);
        return;
    }
    MPI_Bcast(data, size, MPI_BYTE, 0, MPI_COMM_WORLD);
    if (race->rank != 0)
        race_touch(data, race->size);
    if (race->is_ping && race->rank != 0)
        MPI_Send(data, size, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    for (int rank = 1; race->is_ping && race->rank == 0 && rank < (int)race->ranks; rank++)
        MPI_Recv(data, size, MPI_BYTE, rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* Returns the leader's time, on every rank. */
static double run_batch(const race_t *race, void *data, size_t count, double *trips)
{
    double start = race_now();
    double sent = start;

    for (size_t i = 0; i < count; i++) {
        exchange(race, data);
        if (race->is_ping) {
            trips[i] = race_now() - sent;
            sent += trips[i];
        }
    }
    MPI_Barrier(MPI_COMM_WORLD);
    double took = race_now() - start;
    MPI_Bcast(&took, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    return took;
}

int main(int argc, char **argv)
{
    race_t race = race_parse(argc, argv);
    double *trips = race.is_ping ? race_allocate(RACE_TRIPS_MAX * sizeof *trips) : NULL;
    void *data = race_allocate(race.size * race.ranks);
    size_t count = 4;
    double took;
    int rank;

    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    race.rank = (unsigned)rank;
    run_batch(&race, data, count, trips);
    while ((took = run_batch(&race, data, count, trips)) < race.seconds / 2 &&
           count < RACE_TRIPS_MAX)
        count *= 2;

    if (rank == 0 && race.is_ping)
        race_print_trips(trips, count);
    else if (rank == 0)
        race_print_rate(race.is_all_to_all ? count * race.ranks : count, took);
    MPI_Finalize();
    return 0;
}
