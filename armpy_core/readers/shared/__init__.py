"""Lowerings that more than one file format needs. Images are channels-last: [batch, *spatial, channels]."""
