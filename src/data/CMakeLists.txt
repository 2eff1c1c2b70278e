throng_layer(data HEADERS nlohmann/json.hpp PUBLIC throng_formats throng_device PRIVATE PkgConfig::xxHash throng_vectorised)
# A fused multiply-add would move the edges of a filter's window, and so change Pillow's bytes.
set_source_files_properties(augment/taps.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off
                                                        SKIP_PRECOMPILE_HEADERS ON)
