find_package(GTest 1.12 REQUIRED)
find_package(rapidcheck REQUIRED)

# The tests' own code takes far longer to optimise than to run. None of it is installed.
add_library(throng_unoptimised INTERFACE)
target_compile_options(throng_unoptimised INTERFACE "SHELL:-O0 -Wp,-U_FORTIFY_SOURCE")

# throng_test_program(NAME FOLDER MAIN LIBRARIES...): every source in FOLDER as one GoogleTest program.
function(throng_test_program name folder main)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  if(THRONG_CUDA)
    list(FILTER sources EXCLUDE REGEX "/simulated[^/]*$")
  endif()
  add_executable(${name} ${sources} support/${main})
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  throng_precompile(${name} gmock/gmock.h nlohmann/json.hpp rapidcheck/gtest.h)
  target_link_libraries(${name} PRIVATE ${ARGN} throng_unoptimised GTest::gmock rapidcheck nlohmann_json::nlohmann_json)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endfunction()

throng_test_program(kernel_tests kernels kernel_main.cpp throng_kernels throng_cuda)
target_sources(kernel_tests PRIVATE support/device_vector.cpp)
throng_test_program(unit_tests unit mpi_main.cpp throng_diagnostics throng_cuda torch)
find_package(JPEG REQUIRED)
target_link_libraries(unit_tests PRIVATE JPEG::JPEG) # to write every kind of JPEG
throng_test_program(mpi_tests mpi mpi_main.cpp throng_diagnostics throng_cuda)

# The end-to-end tests run these.
foreach(name failing decoding sharding tokenizing)
  add_executable(${name}_program support/${name}_main.cpp)
  target_link_libraries(${name}_program PRIVATE throng_formats)
  set_target_properties(${name}_program PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
endforeach()
add_library(faulty_disk MODULE support/faulty_disk.cpp)
target_link_libraries(faulty_disk PRIVATE throng_unoptimised ${CMAKE_DL_LIBS})
set_target_properties(faulty_disk PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# They preload this into a job, to see what it does to files.
add_library(file_spy MODULE support/file_spy.cpp)
target_link_libraries(file_spy PRIVATE throng_unoptimised ${CMAKE_DL_LIBS})
set_target_properties(file_spy PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

add_library(rename_trap MODULE support/rename_trap.cpp)
set_target_properties(rename_trap PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# The parsers, compiled again with libFuzzer and the sanitizers. It needs Clang.
file(GLOB_RECURSE parser_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/formats/*.cpp)
list(FILTER parser_sources EXCLUDE REGEX "/(arrow_module|image_store|onnx|tensorboard|torch_writer)[.]cpp$")
add_executable(fuzzing_program EXCLUDE_FROM_ALL support/fuzzing_main.cpp ${parser_sources} ../src/core/text.cpp
  ../src/data/pack/sources/landmark_rows.cpp ../src/data/pack/sources/list_source.cpp
  ../src/tower/exported/model.cpp ../src/tower/exported/program.cpp ../src/tower/exported/sharing.cpp)
target_include_directories(fuzzing_program PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}
  $<TARGET_PROPERTY:throng_core,INCLUDE_DIRECTORIES> $<TARGET_PROPERTY:throng_formats,INCLUDE_DIRECTORIES>)
target_compile_options(fuzzing_program PRIVATE -O1 -g1 -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
target_link_libraries(fuzzing_program PRIVATE throng_data throng_tower -fsanitize=fuzzer,address,undefined)
set_target_properties(fuzzing_program PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

add_test(NAME kernels COMMAND kernel_tests)
add_test(NAME unit COMMAND unit_tests)
foreach(ranks 1 2 3 4 5)
  add_test(NAME mpi_${ranks} COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks} $<TARGET_FILE:mpi_tests>)
endforeach()
# The same tests on the simulated GPU, which faults where a real one would. Those left out are slow, and either touch
# no device or repeat others on larger networks.
if(NOT THRONG_CUDA)
  set(on_simulated ${CMAKE_COMMAND} -E env THRONG_DEVICE=simulated OMP_NUM_THREADS=1)
  add_test(NAME kernels_simulated COMMAND ${on_simulated} $<TARGET_FILE:kernel_tests>)
  add_test(NAME unit_simulated COMMAND ${on_simulated} $<TARGET_FILE:unit_tests>
    --gtest_filter=-Advice.*:Parsers.*:Watchdog.*:Pickle/*:Golden/*:*/GoldenNetwork.*:*/WholeNetwork.*:Simulated*)
  add_test(NAME mpi_simulated COMMAND ${on_simulated} ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 2
    $<TARGET_FILE:mpi_tests> --gtest_filter=-Simulated*:Graphs.*)
endif()
get_property(all_tests DIRECTORY PROPERTY TESTS)
set_tests_properties(${all_tests} PROPERTIES TIMEOUT 300 SKIP_RETURN_CODE 77
  ENVIRONMENT RC_PARAMS=seed=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
