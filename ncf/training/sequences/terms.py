"""The optional parts of a sequential module: the repeat term, and the layers of event types."""

import torch
from torch import Tensor, nn

from ncf.training.sequences import repeat_layout as layout


class RepeatTerm(nn.Module):
    def __init__(self, item_count: int, type_count: int) -> None:
        super().__init__()
        self.dense = nn.Parameter(torch.zeros(layout.count_dense_parameters(type_count)))
        self.bias = nn.Parameter(torch.zeros(item_count))
        self.learns_scale = True

    def forward(self, base_scores: Tensor, biases: Tensor, features: Tensor) -> Tensor:
        """Return the scores of seen items: (pairs,), (pairs,), (pairs, features) -> (pairs,)."""
        tail_start = len(self.dense) - layout.TAIL_SIZE
        offsets = (layout.HIDDEN_BIAS_OFFSET, layout.OUTPUT_WEIGHT_OFFSET, layout.SCALE_OFFSET)
        hidden_weight, hidden_bias, output_weight, scalars = self.dense.tensor_split(
            [tail_start + offset for offset in offsets]
        )
        hidden = torch.addmm(hidden_bias, features, hidden_weight.view(-1, layout.HIDDEN_UNITS))
        scale = scalars[0] if self.learns_scale else scalars[0].detach()
        return scale * base_scores + scalars[1] + biases + hidden.relu() @ output_weight


class TypeLayers(nn.Module):
    """The parameters are flat, so that they take no weight decay."""

    def __init__(self, type_count: int, factors: int, vector_width: int) -> None:
        super().__init__()
        self.type_count = type_count
        self.scales = nn.Parameter(torch.ones(type_count * factors))
        self.vectors = nn.Parameter(torch.zeros(2 * type_count * vector_width))

    def scale_embeddings(self, embeddings: Tensor, event_types: Tensor) -> Tensor:
        """Scale each row of `embeddings`, (events, factors), by channel."""
        # A product, because a lookup's gradient would scatter every event to a few rows.
        is_type = event_types[:, None] == torch.arange(self.type_count, device=embeddings.device)
        return embeddings * (is_type.to(self.scales.dtype) @ self.scales.view(self.type_count, -1))

    def compute_vectors(self, type_fractions: Tensor) -> Tensor:
        """Turn (steps, 2 * types) into (steps, vector width)."""
        return type_fractions @ self.vectors.view(2 * self.type_count, -1)
