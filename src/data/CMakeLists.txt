throng_layer(data PUBLIC throng_formats PRIVATE PkgConfig::xxHash throng_vectorised)
