"""The arms of the tests' bandits and safe searches."""

import torch

ARMS = torch.linspace(2, 6, 15).double()[:, None]
