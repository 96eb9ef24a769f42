"""What an image can be trusted for.

`probes` makes the maps that take further reconstructions: `contrast` finds the lesions that an image would keep, and
`replicas` its noise, from the scan's `receiver_noise`. `calibration` scales a model's own estimate of its error, and
`resampling` makes one for any model.
"""
