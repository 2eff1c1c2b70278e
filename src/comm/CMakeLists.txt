throng_layer(comm PUBLIC throng_config MPI::MPI_CXX PRIVATE throng_nccl)
