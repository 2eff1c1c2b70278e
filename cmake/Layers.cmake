add_library(throng_options INTERFACE)
target_include_directories(throng_options INTERFACE ${PROJECT_SOURCE_DIR}/src)
target_compile_options(throng_options INTERFACE -Wall -Wextra -Wno-missing-field-initializers)

# The C library then checks the sizes of buffers, which it can do only in optimised code. A level that the compiler or
# the flags have set already stays.
include(CheckCXXSourceCompiles)
set(CMAKE_TRY_COMPILE_CONFIGURATION Release)
check_cxx_source_compiles("#if !(_FORTIFY_SOURCE > 0)\n#error\n#endif\nint main() {}" THRONG_FLAGS_FORTIFY)
if(NOT THRONG_FLAGS_FORTIFY)
  target_compile_options(throng_options INTERFACE "$<$<NOT:$<CONFIG:Debug>>:SHELL:-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2>")
endif()

# For the loops that have to vectorise. Nothing here lets the compiler reorder a sum that no pragma marks.
add_library(throng_vectorised INTERFACE)
target_compile_options(throng_vectorised INTERFACE -fopenmp-simd -fno-math-errno -fno-trapping-math
  $<$<NOT:$<CONFIG:Debug>>:-O3>)
if(THRONG_CPU_ARCH)
  target_compile_options(throng_vectorised INTERFACE -march=${THRONG_CPU_ARCH})
  if(NOT THRONG_CPU_ARCH MATCHES "^x86-64|^armv") # a level of instructions is no processor to tune for
    target_compile_options(throng_vectorised INTERFACE -mtune=${THRONG_CPU_ARCH})
  endif()
  if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
    target_compile_options(throng_vectorised INTERFACE -mprefer-vector-width=512)
  endif()
endif()

# throng_precompile(TARGET [HEADER...]): the usual headers and these, compiled once. GCC gains nothing by it.
function(throng_precompile target)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang" AND (NOT THRONG_CUDA OR THRONG_NVCC_HOST_COMPILER))
    set(headers algorithm array chrono cmath filesystem fstream functional future map memory numeric optional ranges set
      span string thread unordered_map vector fmt/format.h fmt/ranges.h ${ARGN})
    list(TRANSFORM headers REPLACE ".+" "<\\0>")
    target_precompile_headers(${target} PRIVATE ${headers})
    target_compile_options(${target} PRIVATE "SHELL:-Xclang -fno-pch-timestamp") # for ccache
  endif()
endfunction()

# throng_layer(NAME [HEADERS heavy headers...] [PUBLIC libraries...] [PRIVATE libraries...]): the current folder's
# sources as throng_NAME. Files named cuda* belong to a CUDA build alone, folders named simulated to any other, and
# *_module.cpp to a library that is loaded when it is needed.
function(throng_layer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "HEADERS;PUBLIC;PRIVATE")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  list(FILTER sources EXCLUDE REGEX "_module[.]cpp$")
  if(NOT THRONG_CUDA)
    list(FILTER sources EXCLUDE REGEX "/cuda[^/]*$")
  else()
    list(FILTER sources EXCLUDE REGEX "/simulated/[^/]*$")
  endif()
  if(NOT sources)
    add_library(throng_${name} INTERFACE)
    target_link_libraries(throng_${name} INTERFACE ${arg_PUBLIC})
    return()
  endif()
  add_library(throng_${name} STATIC ${sources})
  target_link_libraries(throng_${name} PUBLIC throng_options ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  if(THRONG_KERNELS_LAUNCHER AND Kokkos::kokkos IN_LIST arg_PRIVATE)
    set_target_properties(throng_${name} PROPERTIES CXX_COMPILER_LAUNCHER ${THRONG_KERNELS_LAUNCHER})
  else()
    throng_precompile(throng_${name} ${arg_HEADERS})
  endif()
endfunction()
