# Finds LibTorch: PyTorch's or conda's build of it, Spack's py-torch, or the folder `torch` that pip installs.

# A CUDA LibTorch would make Clang nvcc's host compiler, whatever was asked for, and nvcc lags behind Clang's releases.
if(CMAKE_CUDA_HOST_COMPILER AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  enable_language(CUDA)
  set(THRONG_NVCC_HOST_COMPILER ${CMAKE_CUDA_HOST_COMPILER})
endif()

find_package(Torch 2.10 REQUIRED)

# pip's PyTorch depends on a wheel of NCCL. A process can hold only one, so Throng takes the same.
if(NOT NCCL_ROOT AND NOT DEFINED ENV{NCCL_ROOT} AND EXISTS ${TORCH_INSTALL_PREFIX}/../nvidia/nccl/include/nccl.h)
  file(REAL_PATH ${TORCH_INSTALL_PREFIX}/../nvidia/nccl NCCL_ROOT)
endif()

# A wheel has a copy of fmt's headers, which must not hide those of the fmt that is linked. Nor may the headers of another
# LibTorch, in a folder that the compiler searches by itself, hide the wheel's. So links to the right ones come first.
find_path(THRONG_FMT_HEADERS fmt/format.h REQUIRED NO_DEFAULT_PATH
  PATHS ${fmt_DIR}/../../../include ${fmt_DIR}/../../../../include)
file(REAL_PATH ${THRONG_FMT_HEADERS} fmt_headers)
file(REAL_PATH ${TORCH_INSTALL_PREFIX}/include torch_headers)
if(EXISTS ${torch_headers}/fmt AND NOT torch_headers STREQUAL fmt_headers)
  set(links ${PROJECT_BINARY_DIR}/torch-headers)
  file(MAKE_DIRECTORY ${links})
  foreach(folder ${fmt_headers}/fmt ${torch_headers}/ATen ${torch_headers}/c10 ${torch_headers}/torch)
    cmake_path(GET folder FILENAME name)
    file(CREATE_LINK ${folder} ${links}/${name} SYMBOLIC)
    target_compile_options(torch INTERFACE $<$<CXX_COMPILER_ID:Clang>:--system-header-prefix=${name}/>)
  endforeach()
  if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang") # whose configuration file's -isystem comes before the command line's
    target_compile_options(torch INTERFACE -I${links})
  else()
    target_include_directories(torch BEFORE INTERFACE ${links})
  endif()
endif()

# A wheel's libraries export their own copy of std::filesystem, whose remove_all crashes. The C++ library comes first.
if(EXISTS ${TORCH_INSTALL_PREFIX}/version.py)
  target_link_options(torch INTERFACE LINKER:--push-state,--no-as-needed,-lstdc++,--pop-state)
endif()
