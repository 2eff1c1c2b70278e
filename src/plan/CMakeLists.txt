throng_layer(plan PUBLIC throng_config)
