"""Everything that determines a model except its data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ncf.core.settings import Settings
from ncf.data.histories import Interactions, Shape
from ncf.protocol.fallback import PopularityFallback
from ncf.protocol.model import Model, Weights


@dataclass(frozen=True)
class ModelSpec:
    name: str
    factory: Callable[..., Model]  # the model file's `create(settings, shape, seed)`
    settings: Settings
    seed: int = 0
    # For a pre-trained model: the weights by parent name, and then by split name.
    parents: Mapping[str, Mapping[str, Weights]] = field(default_factory=dict)
    # For a blend: the models that it combines, by name. They are also its parents.
    members: Mapping[str, "ModelSpec"] | None = None

    def create_model(self, shape: Shape) -> Model:
        """Return an unfitted model, with a popularity fallback unless `settings.fallback` is 0."""
        if self.members is not None:
            members = {name: spec.create_model(shape) for name, spec in self.members.items()}
            return self.factory(self.settings, shape, self.seed, members)
        model = self.factory(self.settings, shape, self.seed)
        fallback_weight = getattr(self.settings, "fallback", 0)
        return model if fallback_weight == 0 else PopularityFallback(model, fallback_weight)

    def resolve_defaults(self, interactions: Interactions) -> "ModelSpec":
        """Return the spec with values for the null settings that depend on the data."""
        return replace(self, settings=self.settings.resolve_defaults(interactions))

    def apply_chosen_settings(self, model: Model) -> "ModelSpec":
        """Return the spec with the settings that the fit of `model` chose."""
        return replace(self, settings=self.settings.model_copy(update=model.chosen_settings))

    def with_members(self, members: Sequence["ModelSpec"]) -> "ModelSpec":
        """Return the spec of a blend of `members`, which have no weights yet."""
        members_by_name = {member.name: member for member in members}
        return replace(
            self, members=members_by_name, parents={name: {} for name in members_by_name}
        )

    def get_parent_seed(self, parent_name: str) -> int:
        return self.members[parent_name].seed if self.members else self.seed

    def get_parent_weights(self, split_name: str) -> dict[str, Weights]:
        return {name: weights[split_name] for name, weights in self.parents.items()}
