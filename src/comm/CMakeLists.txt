throng_layer(comm PUBLIC throng_config throng_simulator MPI::MPI_CXX PRIVATE throng_nccl)
