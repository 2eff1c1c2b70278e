find_package(ICU 69 REQUIRED COMPONENTS uc i18n data)
throng_layer(core PUBLIC fmt::fmt Threads::Threads PRIVATE ICU::i18n ICU::uc ICU::data)
set_source_files_properties(host.cpp PROPERTIES COMPILE_DEFINITIONS THRONG_VERSION="${PROJECT_VERSION}")
