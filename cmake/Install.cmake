install(TARGETS throng)
if(TARGET throng_parquet)
  add_dependencies(throng throng_parquet)
  install(TARGETS throng_parquet LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR})
  cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_LIBDIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_BINDIR} OUTPUT_VARIABLE bin_to_lib)
  set_property(TARGET throng APPEND PROPERTY BUILD_RPATH $ORIGIN/../lib)
  set_property(TARGET throng APPEND PROPERTY INSTALL_RPATH $ORIGIN/${bin_to_lib})
endif()
if(THRONG_CUDA)
  throng_add_launcher(throng ${THRONG_DRIVER_STUB})
endif()

set(throng_home ${CMAKE_INSTALL_DATADIR}/throng)
install(DIRECTORY inputs jobscripts modules docs DESTINATION ${throng_home} USE_SOURCE_PERMISSIONS)
install(DIRECTORY report/throng_report DESTINATION ${throng_home}/report FILES_MATCHING PATTERN *.py
  PATTERN __pycache__ EXCLUDE)
install(DIRECTORY import/throng_import DESTINATION ${throng_home}/import FILES_MATCHING PATTERN *.py
  PATTERN __pycache__ EXCLUDE)
install(FILES LICENSE DESTINATION ${throng_home})

# The program looks for that folder from where it is, so an installation may move. In the build tree it is the source.
cmake_path(RELATIVE_PATH CMAKE_INSTALL_FULL_DATADIR BASE_DIRECTORY ${CMAKE_INSTALL_FULL_BINDIR} OUTPUT_VARIABLE bin_to_data)
set_source_files_properties(src/app/home.cpp TARGET_DIRECTORY throng PROPERTIES
  COMPILE_DEFINITIONS THRONG_HOME_FROM_BIN="${bin_to_data}/throng")
file(GENERATE OUTPUT $<TARGET_FILE_DIR:throng>/.throng-home CONTENT ${PROJECT_SOURCE_DIR})

foreach(script report import)
  configure_file(${script}/throng-${script}.in ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/throng-${script} @ONLY)
  install(PROGRAMS ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/throng-${script} TYPE BIN)
endforeach()

# The package holds Throng alone, and finds its libraries where the build did.
set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_NAME throng)
set(CPACK_PACKAGE_FILE_NAME throng-${PROJECT_VERSION}-${CMAKE_SYSTEM_NAME}-${CMAKE_SYSTEM_PROCESSOR})
set(CPACK_STRIP_FILES ON)
include(CPack)
