find_package(LibArchive 3.4 REQUIRED)
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
find_package(GIF 5.1 REQUIRED)
find_package(TIFF 4.5 REQUIRED)
find_package(ZLIB REQUIRED)
pkg_check_modules(WebP REQUIRED IMPORTED_TARGET libwebp libwebpdemux)
throng_layer(formats PUBLIC throng_io PRIVATE LibArchive::LibArchive JPEG::JPEG PNG::PNG ZLIB::ZLIB PkgConfig::WebP
  GIF::GIF TIFF::TIFF ${CMAKE_DL_LIBS})
# It mirrors rows as it copies them, which needs the processor's byte shuffles.
set_source_files_properties(images/jpeg.cpp PROPERTIES SKIP_PRECOMPILE_HEADERS ON
  COMPILE_OPTIONS $<TARGET_PROPERTY:throng_vectorised,INTERFACE_COMPILE_OPTIONS>)

if(THRONG_PARQUET STREQUAL AUTO)
  pkg_check_modules(Parquet IMPORTED_TARGET parquet>=12)
elseif(THRONG_PARQUET)
  pkg_check_modules(Parquet REQUIRED IMPORTED_TARGET parquet>=12)
endif()
if(TARGET PkgConfig::Parquet)
  add_library(throng_parquet MODULE tables/arrow_module.cpp)
  target_link_libraries(throng_parquet PRIVATE throng_options PkgConfig::Parquet fmt::fmt)
  set_target_properties(throng_parquet PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
endif()
