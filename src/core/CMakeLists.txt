find_package(Iconv REQUIRED)
throng_layer(core PUBLIC fmt::fmt Threads::Threads PRIVATE Iconv::Iconv)
