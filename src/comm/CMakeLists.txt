throng_layer(comm PUBLIC throng_core MPI::MPI_CXX PRIVATE throng_nccl)
