# What -DTHRONG_CUDA=ON adds, and the check that LibTorch, Kokkos and that option agree.
add_library(throng_cuda INTERFACE)
add_library(throng_nccl INTERFACE)

if(NOT THRONG_CUDA)
  if("CUDA" IN_LIST Kokkos_DEVICES)
    message(FATAL_ERROR "The Kokkos in ${Kokkos_DIR} runs on a GPU. Pass -DTHRONG_CUDA=ON, or point Kokkos_ROOT at one for CPUs.")
  endif()
  return()
endif()

if(NOT "CUDA" IN_LIST Kokkos_DEVICES)
  message(FATAL_ERROR "THRONG_CUDA is on, but the Kokkos in ${Kokkos_DIR} was built without CUDA. "
    "Point Kokkos_ROOT at one built with Kokkos_ENABLE_CUDA=ON.")
endif()
if(NOT TARGET torch_cuda)
  message(FATAL_ERROR "THRONG_CUDA is on, but the LibTorch in ${Torch_DIR} was built without CUDA. "
    "Point Torch_ROOT at a CUDA build.")
endif()

find_package(CUDAToolkit 12 REQUIRED)
find_package(NCCL 2.18 REQUIRED)
find_file(THRONG_DRIVER_STUB libcuda.so REQUIRED NO_DEFAULT_PATH
  PATHS ${CUDAToolkit_LIBRARY_DIR}/stubs ${CUDAToolkit_TARGET_DIR}/lib/stubs ${CUDAToolkit_TARGET_DIR}/lib64/stubs
  DOC "The CUDA toolkit's stubs/libcuda.so, which lets Throng start on a node without a driver")
include(${CMAKE_CURRENT_LIST_DIR}/Launcher.cmake)
throng_keep_out_of_run_paths(${THRONG_DRIVER_STUB})
target_compile_definitions(throng_cuda INTERFACE THRONG_CUDA)
target_link_libraries(throng_cuda INTERFACE CUDA::cudart)
target_link_libraries(throng_nccl INTERFACE throng_cuda NCCL::nccl)

# With Clang and -DCMAKE_CUDA_HOST_COMPILER=g++, only the kernels go through nvcc and GCC. The rest keeps its precompiled
# headers, and Clang links, since no device code crosses from one source to another.
if(THRONG_NVCC_HOST_COMPILER)
  if(NOT Kokkos_CXX_COMPILER_ID STREQUAL "NVIDIA" OR "CUDA_RELOCATABLE_DEVICE_CODE" IN_LIST Kokkos_OPTIONS)
    message(FATAL_ERROR "Clang with CMAKE_CUDA_HOST_COMPILER needs a Kokkos that nvcc built without relocatable device "
      "code, which the one in ${Kokkos_DIR} is not. Build Throng with the compiler that built Kokkos.")
  endif()
  find_program(THRONG_NVCC_WRAPPER nvcc_wrapper REQUIRED HINTS ${Kokkos_DIR}/../../../bin)
  cmake_path(GET CUDAToolkit_BIN_DIR PARENT_PATH toolkit)
  list(JOIN CMAKE_CXX_COMPILER_LAUNCHER " " cache)
  set(THRONG_KERNELS_LAUNCHER ${PROJECT_BINARY_DIR}/nvcc.sh)
  configure_file(${CMAKE_CURRENT_LIST_DIR}/nvcc.sh.in ${THRONG_KERNELS_LAUNCHER} @ONLY)
  set_property(TARGET Kokkos::kokkoscore PROPERTY INTERFACE_LINK_OPTIONS "")
endif()
