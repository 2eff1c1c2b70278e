find_package(Iconv REQUIRED)
throng_layer(core PUBLIC fmt::fmt Threads::Threads PRIVATE Iconv::Iconv)
set_source_files_properties(host.cpp PROPERTIES COMPILE_DEFINITIONS THRONG_VERSION="${PROJECT_VERSION}")
