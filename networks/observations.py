"""Converts between observations as they travel, one tensor [B, stack, *frame_shape], and their named parts."""

import torch
from torch import Tensor

from ..core.protocols import Observation, Tensors
from ..core.spaces import KEY_PREFIX, Spaces

# Its probability is exactly 0. Minus infinity would make NaN of 0 × log 0 in an entropy, and of a discount of 0.
FORBIDDEN = -1e9
LSTM_STATE = "lstm_state"
LSTM_OUTPUT = "lstm_output"


def named_parts(observations: Tensor, spaces: Spaces) -> Tensors:
    if not (spaces.packed_image or spaces.keyed or spaces.masked):
        return {"image" if spaces.is_image else "vector": observations}
    flat = observations.flatten(2)
    parts = {}
    start = 0
    for part in spaces.parts:
        end = start + part.bytes // flat.element_size()
        data = flat[:, :, start:end]
        parts[part.name] = (data if part.dtype == spaces.frame_dtype else _floats(data)).unflatten(2, part.shape)
        start = end
    return parts | ({"action_mask": flat[:, -1, start:] != 0} if spaces.masked else {})


def packed(observation: Observation) -> Tensor:
    """The reverse of `named_parts`. Each frame of a stack gets the newest one's mask."""
    parts = {
        name: part for name, part in observation.items() if name in ("image", "vector") or name.startswith(KEY_PREFIX)
    }
    first = next(iter(parts.values()))
    mask = observation.get("action_mask")
    is_vector = list(parts) == ["vector"]
    if mask is None and (is_vector or (list(parts) == ["image"] and first.dtype == torch.uint8)):
        return first
    flat = [first] if is_vector else [part.flatten(2).view(torch.uint8) for part in parts.values()]
    if mask is not None:
        flat.append(mask[:, None].expand(-1, first.shape[1], -1).to(flat[0].dtype))
    return torch.cat(flat, 2) if is_vector else torch.cat(flat, 2)[:, :, None, None]


def masked(scores: Tensor, observation: Observation) -> Tensor:
    """Logits or Q-values [B, actions], with -1e9 for each action that the observation's mask forbids, if it has one."""
    mask = observation.get("action_mask")
    return scores if mask is None else torch.where(mask, scores, FORBIDDEN)


def _floats(data: Tensor) -> Tensor:
    return data.clone(memory_format=torch.contiguous_format).view(torch.float32)


def channels_last(images: Tensor) -> Tensor:
    """A float copy of [B, C, H, W], laid out as convolutions are fastest on. Stacking beats a strided copy."""
    return torch.stack(images.unbind(1), -1).float().permute(0, 3, 1, 2)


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
