throng_layer(core PUBLIC fmt::fmt Threads::Threads)
