"""The definition of a sequential model: item tables, an encoder, the repeat term and the loss.

In training, no operation's shape depends on the values of a tensor, and none waits for the device.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from ncf.protocol.model import Weights
from ncf.training.sequences.inputs import BatchInputs
from ncf.training.sequences.softmax import SequenceLoss
from ncf.training.sequences.steps import Steps
from ncf.training.sequences.terms import RepeatTerm, TypeLayers
from ncf.training.sequences.weights import (
    BIAS_KEY,
    FEATURES_PREFIX,
    IDS_PREFIX,
    INPUTS_KEY,
    OUTPUTS_KEY,
    REPEAT_BIAS_KEY,
    TYPE_SCALES_KEY,
    TYPE_VECTORS_KEY,
    list_table_keys,
)
from ncf.training.settings import SequenceSettings

# Returns the rows of the named table. The trainer's also collects their gradients.
GatherRows = Callable[[str, Tensor], Tensor]
MASKED_LOGIT = -1e30  # finite, so that a step with no negative has no NaN gradient
MATMUL_CELLS_PER_PAIR = 64  # up to here, a full product is cheaper than gathering each pair's rows


class SequenceModule(nn.Module):
    """score(item) = encoder(inputs of the history) · outputs[item] + bias[item]

    The parameter names are the keys of the stored weights. With item features, training reads
    `ids` and `features`, and scoring reads the item tables that were composed from them.
    """

    def __init__(
        self, encoder: nn.Module, item_count: int, settings: SequenceSettings, loss: SequenceLoss
    ) -> None:
        super().__init__()
        self.output_key = INPUTS_KEY if settings.tied else OUTPUTS_KEY
        self._settings = settings
        self._compute_loss = loss
        self._allocate_tables(item_count, feature_rows=0)
        self.encoder = encoder
        self.repeat: RepeatTerm | None = None
        self.types: TypeLayers | None = None

    @property
    def type_vector_width(self) -> int | None:
        """The encoder's attribute, if it adds the types' vectors itself. Else they go to `x`."""
        return getattr(self.encoder, "type_vector_width", None)

    def import_weights(self, weights: Weights) -> None:
        """Copy `weights` in. If they need other parameters, those are created on the CPU."""
        item_count = len(self.get_parameter(BIAS_KEY))
        feature_rows = len(weights.get(FEATURES_PREFIX + INPUTS_KEY, ()))
        type_count = len(weights.get(TYPE_SCALES_KEY, ()))
        has_repeats = REPEAT_BIAS_KEY in weights
        old_sizes = self._get_sizes()
        if feature_rows:
            item_count = len(weights[BIAS_KEY])
        if (item_count, feature_rows) != old_sizes[:2]:
            self._allocate_tables(item_count, feature_rows)
        if (item_count, feature_rows, type_count, has_repeats) != old_sizes:
            self.repeat = RepeatTerm(item_count, type_count) if has_repeats else None
            self.types = None
            if type_count:
                factors = self._settings.factors
                self.types = TypeLayers(type_count, factors, self.type_vector_width or factors)
        state = {key: torch.tensor(array) for key, array in weights.items()}
        if type_count:
            state |= {key: state[key].flatten() for key in (TYPE_SCALES_KEY, TYPE_VECTORS_KEY)}
        self.load_state_dict(state)

    def export_weights(self) -> Weights:
        state = self.state_dict()
        if self.types:
            state[TYPE_SCALES_KEY] = state[TYPE_SCALES_KEY].view(self.types.type_count, -1)
            state[TYPE_VECTORS_KEY] = state[TYPE_VECTORS_KEY].view(2 * self.types.type_count, -1)
        return {key: tensor.contiguous().numpy(force=True) for key, tensor in state.items()}

    def _get_sizes(self) -> tuple[int, int, int, bool]:
        """Return the numbers of items, feature rows and types, and whether it has repeats."""
        feature_rows = len(self.features[INPUTS_KEY]) if self.features else 0
        type_count = self.types.type_count if self.types else 0
        return len(self.get_parameter(BIAS_KEY)), feature_rows, type_count, bool(self.repeat)

    def _allocate_tables(self, item_count: int, feature_rows: int) -> None:
        factors = self._settings.factors
        self.ids = nn.ParameterDict()
        self.features = nn.ParameterDict()
        for key in list_table_keys(self._settings.tied):
            table = nn.Parameter(torch.zeros(item_count, factors), requires_grad=not feature_rows)
            self.register_parameter(key, table)
            if feature_rows:
                self.ids[key] = nn.Parameter(torch.zeros(item_count, factors))
                self.features[key] = nn.Parameter(torch.zeros(feature_rows, factors))
        self.register_parameter(BIAS_KEY, nn.Parameter(torch.zeros(item_count)))

    def gather_rows(self, key: str, indices: Tensor) -> Tensor:
        return self.get_parameter(key).detach().index_select(0, indices)

    def encode(self, embeddings: Tensor, steps: Steps) -> Tensor:
        """Turn each event's embedding into the state after each output step, (steps, factors)."""
        if self.types:
            assert steps.event_types is not None
            embeddings = self.types.scale_embeddings(embeddings, steps.event_types)
        x = steps.sum_events(steps.dropout(embeddings, self._settings.dropout))
        if self.types:
            assert steps.type_fractions is not None
            type_vectors = self.types.compute_vectors(steps.type_fractions)
            if self.type_vector_width:
                steps.type_vectors = type_vectors
            else:
                x = x + type_vectors
        if x is embeddings:
            x = x.clone()  # the encoder may write to its input
        return steps.outputs(self.encoder(x, steps))

    def forward(self, batch: BatchInputs, steps: Steps, gather_rows: GatherRows) -> Tensor:
        """Return the loss of the batch, weighted by `batch.sample_weights`."""
        # One lookup for each table, so that the optimizer sorts the indices once.
        item_groups = [batch.items, batch.negative_items.flatten(), batch.seen_items.int()]
        sizes = [len(group) for group in item_groups]
        items = torch.cat(item_groups)
        gather_vectors = gather_rows
        if self.features:
            gather_vectors = partial(compose_vectors, batch, gather_rows)
        event_rows, negative_rows, seen_rows = gather_vectors(self.output_key, items).split(sizes)
        event_biases, negative_biases, seen_biases = gather_rows(BIAS_KEY, items).split(sizes)
        embeddings = event_rows if self._settings.tied else gather_vectors(INPUTS_KEY, batch.items)
        states = self.encode(embeddings, steps)

        # Step t predicts the events of step t + 1. A user's first events have weight 0.
        previous_steps = (batch.event_steps - 1).clamp_min(0)
        if steps.event_steps is None:
            previous_states = states.roll(1, 0)
        else:
            previous_states = states.index_select(0, previous_steps)
        positive_logits = (previous_states * event_rows).sum(1) + event_biases  # (events,)
        first_steps = batch.negative_first_steps
        if self._settings.shares_negatives:
            negative_logits = torch.addmm(negative_biases, states, negative_rows.T)
            first_steps = first_steps.index_select(0, batch.step_users)
        else:
            step_rows = negative_rows.view(len(states), -1, states.shape[1])
            products = (step_rows * states[:, None]).sum(2)
            negative_logits = products + negative_biases.view_as(first_steps)
        next_steps = torch.arange(1, len(states) + 1, dtype=torch.int32, device=states.device)
        negative_weights = batch.negative_weights * (first_steps > next_steps[:, None])

        if self.repeat:
            base_scores = score_pairs(
                states, batch.pair_steps, seen_rows, seen_biases, batch.pair_slots
            )
            slot_biases = gather_rows(REPEAT_BIAS_KEY, batch.seen_items)
            biases = slot_biases.index_select(0, batch.pair_slots)
            pair_logits = self.repeat(base_scores, biases, batch.pair_features)
            repeat_logits = pair_logits.index_select(0, batch.event_pairs)
            positive_logits = repeat_logits.where(batch.event_is_repeat, positive_logits)
            pool_logits, pool_weights = _pool_seen_items(pair_logits, batch, len(states))
            negative_logits = torch.cat([negative_logits, pool_logits[:, None]], 1)
            negative_weights = torch.cat([negative_weights, pool_weights[:, None]], 1)

        sample_weights = batch.sample_weights
        if states.is_cpu:  # shapes may vary here, so a custom loss sees only real targets
            targets = sample_weights.nonzero()[:, 0]
            positive_logits = positive_logits[targets]
            previous_steps = previous_steps[targets]
            sample_weights = sample_weights[targets]
        return self._compute_loss(
            positive_logits, negative_logits, negative_weights, previous_steps, sample_weights
        )


def compose_vectors(batch: BatchInputs, gather_rows: GatherRows, key: str, items: Tensor) -> Tensor:
    """Return the rows `items` of the item table `key`, from its id rows and its feature rows."""
    dimension_count = batch.feature_vectors.shape[1]
    dimensions = torch.arange(dimension_count, dtype=torch.int32, device=items.device)
    rows = gather_rows(FEATURES_PREFIX + key, torch.cat([dimensions, batch.feature_rows]))
    vector_rows, entry_rows = rows.split([dimension_count, len(batch.feature_rows)])
    sums = (batch.feature_vectors @ vector_rows).index_add(
        0, batch.feature_slots, entry_rows * batch.feature_weights[:, None]
    )
    slots = torch.searchsorted(batch.feature_items, items)
    return gather_rows(IDS_PREFIX + key, items) + sums.index_select(0, slots)


def score_pairs(
    states: Tensor, state_indices: Tensor, rows: Tensor, biases: Tensor, row_indices: Tensor
) -> Tensor:
    """Return states[state_indices[n]] · rows[row_indices[n]] + biases[row_indices[n]]."""
    if len(states) * len(rows) <= MATMUL_CELLS_PER_PAIR * len(row_indices):
        scores = torch.addmm(biases, states, rows.T)
        return scores.flatten().index_select(0, state_indices * len(rows) + row_indices)
    products = states.index_select(0, state_indices) * rows.index_select(0, row_indices)
    return products.sum(1) + biases.index_select(0, row_indices)


def _pool_seen_items(
    pair_logits: Tensor, batch: BatchInputs, step_count: int
) -> tuple[Tensor, Tensor]:
    """Return the logit and the weight of one negative that stands for each step's seen items."""
    logits = pair_logits.where(batch.pair_is_negative, MASKED_LOGIT)
    maxima = logits.new_full((step_count,), MASKED_LOGIT)
    maxima = maxima.scatter_reduce(0, batch.pair_steps, logits.detach(), "amax")
    terms = (logits - maxima.index_select(0, batch.pair_steps)).exp()
    sums = terms.new_zeros(step_count).index_add(0, batch.pair_steps, terms)
    has_negatives = maxima > MASKED_LOGIT
    pool_logits = (maxima + sums.clamp_min(1e-30).log()).where(has_negatives, 0)
    return pool_logits, has_negatives.to(pool_logits.dtype)
