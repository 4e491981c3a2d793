"""HL-Gauss (Farebrother et al. 2024): joyride train CartPole-v1 --set algo.name=examples.hl_gauss:HLGauss"""

from typing import Literal

import torch

import joyride


class HistogramHead(joyride.CategoricalHead):
    """Learns the usual scalar target by cross-entropy, as a Gaussian around it. The atoms are the bins' centres."""

    def __init__(self, bins, lowest, highest, priority, smoothing):
        super().__init__(bins, lowest, highest, priority)
        self.bin_width = (highest - lowest) / (bins - 1)
        self.std = smoothing * self.bin_width

    def backup(self, returns, discounts, next_output):
        target = returns + discounts * self.q_values(next_output)
        centre = target.clamp(self.support[0], self.support[-1])  # or all of its mass could miss the bins
        offsets = self.support - centre[:, None]
        below_top = torch.special.ndtr((offsets + self.bin_width / 2) / self.std)
        below_bottom = torch.special.ndtr((offsets - self.bin_width / 2) / self.std)
        mass = below_top - below_bottom
        return {"probabilities": mass / mass.sum(1, keepdim=True), "clamped_mass": (centre != target).float()}


class HLGauss(joyride.DQN):
    """The bins are set by C51's algo.atoms, algo.value_min and algo.value_max."""

    distributional: Literal[True] = True
    smoothing: float = 0.75
    """The Gaussian's std, in bins."""

    def head(self):
        return HistogramHead(self.atoms, self.value_min, self.value_max, self.c51_priority, self.smoothing)
