"""Parameters of an environment that has no class for them."""

from typing import Any, Self

import jax


class Attributes:
    """Parameters by name, as a pytree."""

    def __init__(self, /, **values: Any) -> None:
        vars(self).update(values)

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_with_keys_class(cls)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"there is no parameter {name!r}")

    def __repr__(self) -> str:
        return f"Attributes({', '.join(f'{name}={value!s}' for name, value in vars(self).items())})"

    def replace(self, /, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)

    def tree_flatten_with_keys(self) -> tuple[Any, Any]:
        return [(jax.tree_util.GetAttrKey(name), x) for name, x in vars(self).items()], tuple(vars(self))

    @classmethod
    def tree_unflatten(cls, names: tuple[str, ...], values: Any) -> Self:
        return cls(**dict(zip(names, values, strict=True)))


jax.tree_util.register_pytree_with_keys_class(Attributes)
