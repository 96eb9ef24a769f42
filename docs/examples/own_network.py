"""A network and a training loop of your own.

A model takes a `Measurement`, which has the operators of MRI, and returns an `Estimate`. `ExampleDataset` masks and
scales each slice and finds its coil maps, under a plain `DataLoader`.
"""

import torch
from common import show
from torch.utils.data import DataLoader

import recon


class Unrolled(torch.nn.Module):
    def __init__(self, steps=4):
        super().__init__()
        self.denoisers = torch.nn.ModuleList(recon.models.denoiser("stack", channels=12, depth=3) for _ in range(steps))

    def forward(self, y):
        x = y.adjoint(y.kspace)
        for denoiser in self.denoisers:
            x = x - y.gradient(x)
            x = x + 0.3 * recon.models.denoise(denoiser, x)
        return recon.Estimate((x,))


torch.manual_seed(0)
model = Unrolled()
cfg = recon.get_cfg()
cfg.merge_from_list(["SIMULATED.SIZES", [48]])
cfg.merge_from_list(["MASK.TYPE", "equispaced", "MASK.ACCELERATIONS", 2, "MASK.CENTER_FRACTIONS", 8])
dataset = recon.ExampleDataset("simulated", model, cfg)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
for epoch in range(2):
    dataset.set_epoch(epoch)
    for example in DataLoader(dataset, batch_size=2, shuffle=True):
        image = example.scored_part(model(example.y).magnitude())
        loss = recon.losses.l1(image, example.target / example.scale).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

unseen = recon.ExampleDataset("simulated", model, cfg, training=False)[1]
images = {
    "target": unseen.target / unseen.scale,
    "zero-filled": recon.physics.rss(unseen.y.coil_images),
    "your network": model(unseen.y).magnitude().detach(),
}
show("own_network.png", {title: image[0, 0] for title, image in images.items()})
