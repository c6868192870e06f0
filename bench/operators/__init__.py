"""Every operator at the sizes of real models, against a peer and the roofline."""
