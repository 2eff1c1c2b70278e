throng_layer(simulator PUBLIC throng_core)
