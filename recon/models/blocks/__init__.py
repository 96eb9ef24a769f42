"""The parts that the models are made of.

`denoisers` lists the interchangeable networks, each of which has a file here. `channels` takes complex images to them
and back. `data_steps` moves an image towards the data. `execution` recomputes or compiles any of them.
"""
