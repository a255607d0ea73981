"""Where bands are compared."""

import torch

GRID = torch.linspace(2, 6, 41).double()[:, None]
