"""Temporal attention: each position of the earlier image attends to a window of the later one.

Feature maps are (batch, height, width, channel).
"""

import math
from functools import lru_cache

import torch
from torch import Tensor, nn
from torch.nn import functional

TILE_SIZE = 4


def compute_window_attention(
    queries: Tensor, keys: Tensor, values: Tensor, positions: Tensor, heads: int
) -> Tensor:
    """Computes Σ softmax(q · (k + r) / √d) v over a window, per head. Beyond the edge, k and v are zero.

    A tile of queries shares one copy of the keys in its halo, so the work is a few matrix products and no
    window is unfolded.

    Arguments:
        queries: (batch, height, width, channel).
        keys: The same shape.
        values: The same shape.
        positions: The relative position embedding r, (window height, window width, channel).
        heads: The number of heads, which divides the channel count.

    Returns:
        (batch, height, width, channel).
    """
    batch_size, height, width, channel_count = queries.shape
    window = (positions.shape[0], positions.shape[1])
    tile = (TILE_SIZE if window[0] > 1 else 1, TILE_SIZE if window[1] > 1 else 1)
    row_count = math.ceil(height / tile[0])
    column_count = math.ceil(width / tile[1])
    bottom_padding = row_count * tile[0] - height
    right_padding = column_count * tile[1] - width
    halo_indices, window_offsets, attention_mask = _compute_tile_layout(
        row_count, column_count, tile, window, queries.device
    )
    head_size = channel_count // heads
    tile_count = batch_size * row_count * column_count

    def gather_halos(features: Tensor) -> Tensor:
        radius_y = window[0] // 2
        radius_x = window[1] // 2
        padding = (0, 0, radius_x, radius_x + right_padding, radius_y, radius_y + bottom_padding)
        padded = functional.pad(features, padding)
        by_head = padded.reshape(batch_size, -1, heads, head_size).permute(2, 0, 1, 3).flatten(0, 1)
        return by_head.index_select(1, halo_indices).view(heads, tile_count, -1, head_size)

    tiled = functional.pad(queries * head_size**-0.5, (0, 0, 0, right_padding, 0, bottom_padding))
    tiled = tiled.reshape(batch_size, row_count, tile[0], column_count, tile[1], heads, head_size)
    tiled = tiled.permute(5, 0, 1, 3, 2, 4, 6).reshape(heads, tile_count, -1, head_size)
    embeddings = positions.reshape(-1, heads, head_size)[window_offsets].permute(2, 0, 3, 1)
    logits = tiled @ gather_halos(keys).mT + (tiled.transpose(1, 2) @ embeddings).transpose(1, 2)
    outputs = logits.add_(attention_mask).softmax(-1).to(values.dtype) @ gather_halos(values)
    outputs = outputs.view(heads, batch_size, row_count, column_count, *tile, head_size)
    outputs = outputs.permute(1, 2, 4, 3, 5, 0, 6)
    outputs = outputs.reshape(batch_size, height + bottom_padding, width + right_padding, channel_count)
    return outputs[:, :height, :width]


@lru_cache(maxsize=64)
@torch.inference_mode(False)
def _compute_tile_layout(
    row_count: int, column_count: int, tile: tuple[int, int], window: tuple[int, int], device: torch.device
) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the flat indices of each tile's halo; and, per (query, key), the window offset and 0 or −∞."""
    halo = (tile[0] + window[0] - 1, tile[1] + window[1] - 1)
    padded_height = row_count * tile[0] + window[0] - 1
    padded_width = column_count * tile[1] + window[1] - 1
    indices = torch.arange(padded_height * padded_width).view(padded_height, padded_width)
    halo_indices = indices.unfold(0, halo[0], tile[0]).unfold(1, halo[1], tile[1]).flatten()
    offset_y = (torch.arange(halo[0]) - torch.arange(tile[0])[:, None])[:, None, :, None]
    offset_x = (torch.arange(halo[1]) - torch.arange(tile[1])[:, None])[None, :, None, :]
    is_in_window = (offset_y >= 0) & (offset_y < window[0]) & (offset_x >= 0) & (offset_x < window[1])
    window_offsets = torch.where(is_in_window, offset_y * window[1] + offset_x, 0).flatten(2).flatten(0, 1)
    attention_mask = torch.where(is_in_window, 0.0, -torch.inf).flatten(2).flatten(0, 1)
    return halo_indices.to(device), window_offsets.to(device), attention_mask.to(device)


class TemporalAttention(nn.Module):
    """Window attention from the earlier image's features to the later one's.

    Arguments:
        channels: The channel count of inputs and output.
        window: The side K of the square window.
        heads: The number of heads.
        strips: Whether to also attend along a horizontal and a vertical strip of 2K + 1 (CHVA).
        compare: Whether to output the distance of the attended values from the earlier image's values.
    """

    def __init__(self, channels: int, window: int, heads: int, strips: bool, compare: bool) -> None:
        super().__init__()
        self.heads = heads
        self.compare = compare
        self.query = nn.Linear(channels, channels, bias=False)
        self.key = nn.Linear(channels, channels, bias=False)
        self.value = nn.Linear(channels, channels, bias=False)
        self.key.load_state_dict(self.query.state_dict())  # Similar features then match at initialization.
        shapes = [(window, window)]
        if strips:
            shapes += [(1, 2 * window + 1), (2 * window + 1, 1)]
        self.positions = nn.ParameterList(0.02 * torch.randn(*shape, channels) for shape in shapes)

    def forward(self, earlier: Tensor, later: Tensor) -> Tensor:
        """Maps two (batch, height, width, channel) feature maps to one of that shape."""
        queries = self.query(earlier)
        keys = self.key(later)
        values = self.value(later)
        attended = torch.stack(
            [
                compute_window_attention(queries, keys, values, embedding, self.heads)
                for embedding in self.positions
            ]
        )
        if not self.compare:
            return attended.mean(0)
        earlier_values = self.value(earlier)
        return torch.minimum((attended.mean(0) - earlier_values).abs(), (values - earlier_values).abs())
