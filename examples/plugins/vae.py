"""A variational autoencoder on digits, judged by a metric of its own."""

import torch
import torch.nn.functional as F
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import TensorDataset

import optbench


class VAE(nn.Module):
    def __init__(self, latent):
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 2 * latent))
        self.decoder = nn.Sequential(nn.Linear(latent, 64), nn.GELU(), nn.Linear(64, 64))

    def forward(self, pixels):
        """Each image's evidence lower bound, from one sample of its code."""
        mean, log_variance = self.encoder(pixels).chunk(2, dim=1)
        logits = self.decoder(mean + (log_variance / 2).exp() * torch.randn_like(mean))
        fit = -F.binary_cross_entropy_with_logits(logits, pixels, reduction="none").sum(1)
        return fit - (mean**2 + log_variance.exp() - 1 - log_variance).sum(1) / 2


@optbench.problem
def vae(latent: int = 8):
    pixels = torch.tensor(load_digits().data > 7).float()
    train, validation, test = pixels[torch.randperm(len(pixels))].split([1397, 200, 200])
    return optbench.Problem(
        model=lambda: VAE(latent),
        train=TensorDataset(train),
        validation=TensorDataset(validation),
        test=TensorDataset(test),
        loss=lambda model, batch: -model(*batch).mean(),
        evaluate=lambda model, batches: {"elbo": torch.cat([model(*b) for b in batches]).mean()},
        metrics={"elbo": "higher"},
    )
