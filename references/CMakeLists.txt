simmer_layer(references USES simmer_torch)
