cmake_minimum_required(VERSION 3.24)
project(Throng VERSION 0.1.0 LANGUAGES C CXX DESCRIPTION "Trains and evaluates embedding models over millions of identities")

option(THRONG_CUDA "Compute on NVIDIA GPUs, and communicate through NCCL" OFF)
option(THRONG_TESTS "Build the tests" OFF)
set(THRONG_CPU_ARCH native CACHE STRING "The compute nodes' -march; empty keeps the compiler's own")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

list(APPEND CMAKE_MODULE_PATH ${PROJECT_SOURCE_DIR}/cmake)
include(GNUInstallDirs)
include(cmake/Dependencies.cmake)
include(cmake/Cuda.cmake)
include(cmake/Layers.cmake)

foreach(layer core config plan comm device kernels io formats data optim tower weights search objective eval
    train run diagnostics app)
  add_subdirectory(src/${layer})
endforeach()
include(cmake/Install.cmake)

if(THRONG_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
