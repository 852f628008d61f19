! Rank 0 sends 400 bytes to rank 1, and both then sum one integer.
program ring
    use BINDING
    implicit none
    integer :: rank, error, total, values(100) = 0
    call MPI_Init(error)
    call MPI_Comm_rank(MPI_COMM_WORLD, rank, error)
    if (rank == 0) then
        call MPI_Send(values, 100, MPI_INTEGER, 1, 0, MPI_COMM_WORLD, error)
    else
        call MPI_Recv(values, 100, MPI_INTEGER, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE, error)
    end if
    call MPI_Allreduce(rank, total, 1, MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
    call MPI_Finalize(error)
end program
