"""The error of a request that has an invalid value."""

from ncf.core.errors import UserError


class FieldError(UserError):
    """`field` is the key of the invalid value, such as "where.price" or "events.2.time"."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(message)
        self.field = field

    def __reduce__(self) -> tuple[type["FieldError"], tuple[str, str]]:
        return type(self), (self.field, str(self))
