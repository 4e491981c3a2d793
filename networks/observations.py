"""Converts between observations as they travel, one tensor [B, stack, *frame_shape], and their named parts."""

import torch
from torch import Tensor

from ..core.protocols import Observation, Tensors
from ..core.spaces import Spaces


def named_parts(observations: Tensor, spaces: Spaces) -> Tensors:
    if not (image := spaces.packed_image):
        return {"image" if spaces.is_image else "vector": observations}
    flat, size = observations.flatten(2), spaces.image_bytes
    planes = flat[:, :, :size] if spaces.image_dtype == "uint8" else _floats(flat[:, :, :size])
    return {"image": planes.unflatten(2, image)} | (
        {"vector": _floats(flat[:, :, size:])} if spaces.vector_size else {}
    )


def packed(observation: Observation) -> Tensor:
    parts = [observation[name] for name in ("image", "vector") if name in observation]
    if "image" not in observation or (len(parts) == 1 and parts[0].dtype == torch.uint8):
        return parts[0]
    return torch.cat([part.flatten(2).view(torch.uint8) for part in parts], 2)[:, :, None, None]


def _floats(data: Tensor) -> Tensor:
    return data.clone(memory_format=torch.contiguous_format).view(torch.float32)


def shifted(pixels: Tensor, shifts: Tensor) -> Tensor:
    """DrQ's augmentation: pads each image [B, C, H, W] by repeating its edge, and crops it back at an offset of
    `shifts` [B, 2] from the centre. Clamping the indices does both at once."""
    count, channels, height, width = pixels.shape
    rows = (torch.arange(height, device=pixels.device) + shifts[:, :1]).clamp(0, height - 1)
    columns = (torch.arange(width, device=pixels.device) + shifts[:, 1:]).clamp(0, width - 1)
    rows = rows + height * torch.arange(count, device=pixels.device)[:, None]
    index = (width * rows[:, :, None] + columns[:, None]).flatten()
    moved = pixels.permute(0, 2, 3, 1).reshape(-1, channels).index_select(0, index)
    return moved.view(count, height, width, channels).permute(0, 3, 1, 2)
