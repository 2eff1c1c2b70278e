# The packages that several layers use. A layer finds those that are its own.
find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(fmt 9 REQUIRED)
find_package(nlohmann_json 3.10 REQUIRED)
pkg_check_modules(xxHash REQUIRED IMPORTED_TARGET libxxhash>=0.8)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI 3.0 REQUIRED COMPONENTS C CXX)

set(HDF5_PREFER_PARALLEL ON)
find_package(HDF5 1.10.7 REQUIRED COMPONENTS C)
if(NOT HDF5_IS_PARALLEL)
  message(FATAL_ERROR "The HDF5 in ${HDF5_INCLUDE_DIRS} is serial. Point HDF5_ROOT at one built with MPI.")
endif()

include(${CMAKE_CURRENT_LIST_DIR}/Torch.cmake)
if(THRONG_NVCC_HOST_COMPILER)
  set(Kokkos_LAUNCH_COMPILER OFF) # Cuda.cmake sends the kernels to nvcc
endif()
find_package(Kokkos REQUIRED)
if(Kokkos_VERSION VERSION_LESS 3.4)
  message(FATAL_ERROR "Kokkos ${Kokkos_VERSION} is too old. Point Kokkos_ROOT at 3.4 or later.")
endif()
