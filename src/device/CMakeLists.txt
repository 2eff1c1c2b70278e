throng_layer(device HEADERS ATen/core/Tensor.h PUBLIC throng_simulator PRIVATE torch throng_cuda throng_vectorised)

# Without it, at::parallel_for runs on one thread.
find_package(OpenMP COMPONENTS CXX)
if(OpenMP_CXX_FOUND)
  target_link_libraries(throng_device PRIVATE OpenMP::OpenMP_CXX)
endif()
