throng_layer(train PUBLIC throng_objective)
